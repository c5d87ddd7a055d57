package literal

import (
	"encoding/binary"

	"golang.org/x/arch/arm64/arm64asm"
)

// decode returns the numbers in some code, and the offsets of what it calls. A number may
// take two instructions, of which the second has the upper part.
func decode(code []byte) (numbers []int64, targets []int) {
	const (
		width        = 4
		stackPointer = 31
	)
	var last int64
	for at := 0; at+width <= len(code); at += width {
		instruction, err := arm64asm.Decode(code[at:])
		if err != nil {
			continue
		}
		// The package does not give out an immediate that has a shift.
		word := binary.LittleEndian.Uint32(code[at:])
		field := func(low, bits int) int64 { return int64(word >> low & (1<<bits - 1)) }
		for _, argument := range instruction.Args {
			switch a := argument.(type) {
			case arm64asm.PCRel:
				if instruction.Op == arm64asm.BL {
					targets = append(targets, at+int(a))
				}
			case arm64asm.Imm64:
				last = int64(a.Imm)
				numbers = append(numbers, last)
			case arm64asm.ImmShift:
				switch {
				case instruction.Op == arm64asm.MOVK:
					shift := 16 * field(21, 2)
					last = last&^(0xffff<<shift) | field(5, 16)<<shift
					numbers = append(numbers, last)
				case field(5, 5) == stackPointer:
				case field(22, 1) == 1:
					numbers = append(numbers, field(10, 12)<<12, field(10, 12)<<12+last)
				default:
					last = field(10, 12)
					numbers = append(numbers, last)
				}
			}
		}
	}
	return numbers, targets
}
