package literal

import "golang.org/x/arch/x86/x86asm"

// decode returns the numbers in some code, and the offsets of what it calls or takes the address of.
func decode(code []byte) (numbers []int64, targets []int) {
	const bits = 64
	for at := 0; at < len(code); {
		instruction, err := x86asm.Decode(code[at:], bits)
		if err != nil {
			at++
			continue
		}
		at += instruction.Len
		for _, argument := range instruction.Args {
			switch a := argument.(type) {
			case x86asm.Imm:
				numbers = append(numbers, int64(a))
			case x86asm.Rel:
				targets = append(targets, at+int(a))
			case x86asm.Mem:
				switch displacement := int32(a.Disp); {
				case instruction.Op != x86asm.LEA || a.Base == x86asm.RSP:
				case a.Base == x86asm.RIP:
					targets = append(targets, at+int(displacement))
				default: // as which the compiler subtracts the start of a range
					numbers = append(numbers, int64(displacement))
				}
			}
		}
	}
	return numbers, targets
}
