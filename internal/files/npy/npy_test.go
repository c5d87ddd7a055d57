package npy

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/internal/ir"
)

func file(header, body string) []byte {
	return []byte(magic + "\x01\x00" + string([]byte{byte(len(header)), 0}) + header + body)
}

func TestDecodeReadsEveryOrder(t *testing.T) {
	want := ir.ArrayOf(ir.TypeOf(ir.Int16, 2, 3), 1, 2, 3, 4, 5, 6)
	for name, data := range map[string][]byte{
		"plain":      file("{'descr': '<i2', 'fortran_order': False, 'shape': (2, 3), }\n", "\x01\x00\x02\x00\x03\x00\x04\x00\x05\x00\x06\x00"),
		"Fortran":    file("{'descr': '<i2', 'fortran_order': True, 'shape': (2, 3), }\n", "\x01\x00\x04\x00\x02\x00\x05\x00\x03\x00\x06\x00"),
		"big-endian": file(`{"shape": (2L, 3L), "descr": ">i2", "fortran_order": False}`, "\x00\x01\x00\x02\x00\x03\x00\x04\x00\x05\x00\x06"),
		"both":       file("{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }\n", "\x00\x01\x00\x04\x00\x02\x00\x05\x00\x03\x00\x06"),
	} {
		got, err := Decode(data)
		require.NoError(t, err, name)
		assert.Equal(t, want, got, name)
	}
}

func TestEncodeRoundTrips(t *testing.T) {
	for d := ir.Bool; d <= ir.Float64; d++ {
		for _, shape := range []ir.Shape{nil, {3}, {0, 2}, {1, 3, 1}} {
			a := ir.ArrayOf(ir.TypeOf(d, shape...), []float64{1, 0, 7}[:shape.Size()]...)
			data := Encode(a)
			got, err := Decode(data)
			require.NoError(t, err)
			assert.Zero(t, (len(data)-len(got.Data))%64, "the data is aligned")
			assert.Equal(t, a.Floats(), got.Floats())
			assert.True(t, a.Shape.Equal(got.Shape))
			assert.True(t, got.DType == d || d == ir.BFloat16 && got.DType == ir.Float32)
		}
	}
}

func TestDecodeNamesTheFault(t *testing.T) {
	for want, data := range map[string][]byte{
		"not an .npy":         []byte("1,2,3"),
		"header is truncated": file("{'descr': '<f4'}", "")[:14],
		"but 3 follow":        file("{'descr': '<f4', 'fortran_order': False, 'shape': (1000000000,)}", "abc"),
		"past the limit":      file("{'descr': '<f4', 'fortran_order': False, 'shape': (4294967296, 4294967296)}", ""),
		"negative":            file("{'descr': '<f4', 'fortran_order': False, 'shape': (-1,)}", ""),
		`"|O"`:                file("{'descr': '|O', 'fortran_order': False, 'shape': ()}", ""),
		"plain array":         file("{'descr': [('a', '<f4')], 'fortran_order': False, 'shape': ()}", ""),
	} {
		_, err := Decode(data)
		assert.ErrorContains(t, err, want)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(Encode(ir.ArrayOf(ir.TypeOf(ir.Float32, 2, 1), 1, 2)))
	f.Fuzz(func(t *testing.T, data []byte) {
		if a, err := Decode(data); err == nil {
			assert.Len(t, a.Data, a.Bytes())
		}
	})
}
