package csource

import "github.com/volute-ml/volute/internal/ir"

var typeNames = map[ir.DType]string{
	ir.Bool: "bool", ir.Int8: "i8", ir.Int16: "i16", ir.Int32: "i32", ir.Int64: "i64",
	ir.Uint8: "u8", ir.Uint16: "u16", ir.Uint32: "u32", ir.Uint64: "u64",
	ir.Float16: "f16", ir.BFloat16: "bf16", ir.Float32: "float", ir.Float64: "double",
}

// Type returns the prelude's name for an element type.
func Type(d ir.DType) string { return typeNames[d] }

// OpenCLType is [Type] for OpenCL C, where a bool cannot be stored.
func OpenCLType(d ir.DType) string {
	if d == ir.Bool {
		return "flag"
	}
	return Type(d)
}
