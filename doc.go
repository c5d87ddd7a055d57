// Package volute is the root of a framework that trains and serves recurrent and
// convolutional networks, on NVIDIA GPUs and on CPUs, without cgo. It holds no code.
//
// A program opens a processor with package device, makes layers with nn, and
// joins them with ops into a function of Gorgonia nodes. Package train fits that
// function to batches from data, graph compiles it for inference, and onnx
// imports and exports it.
package volute
