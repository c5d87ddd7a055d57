// Package gorgoniacu joins Volute to a program that already uses gorgonia.org/cu.
// The two share a context and a stream, a cu.DevicePtr serves as a model's input or
// output, and a cu.Function as an op.
//
// It needs the build tag gorgoniacu, cgo, and the headers of CUDA 12.4 to 12.9.
// Importing gorgonia.org/cu ends a process that has no GPU.
package gorgoniacu
