package device

import (
	"fmt"
	"slices"
)

// Precision says how far the heavy ops of a float32 model may depart from
// float32. Parameters, inputs and outputs stay float32 under all of them.
type Precision uint8

// The precisions.
const (
	// F32 is exact float32.
	F32 Precision = iota
	// TF32 lets a GPU round the factors of products to ten bits of mantissa.
	TF32
	// F16 stores activations and multiplies in IEEE half precision, and sums in
	// float32. Training scales the loss to keep gradients in range.
	F16
	// BF16 is like F16 with bfloat16, which has float32's range. A CPU with products
	// of bfloat16 rounds only their factors.
	BF16
)

var precisions = []string{F32: "f32", TF32: "tf32", F16: "f16", BF16: "bf16"}

func (p Precision) String() string {
	if int(p) >= len(precisions) {
		return fmt.Sprintf("Precision(%d)", uint8(p))
	}
	return precisions[p]
}

// MarshalText implements [encoding.TextMarshaler].
func (p Precision) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText reads "f32", "tf32", "f16" or "bf16", for [flag.TextVar].
func (p *Precision) UnmarshalText(text []byte) error {
	at := slices.Index(precisions, string(text))
	if at < 0 {
		return fmt.Errorf("unknown precision %q: want f32, tf32, f16 or bf16", text)
	}
	*p = Precision(at)
	return nil
}
