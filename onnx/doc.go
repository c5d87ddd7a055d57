// Package onnx runs, fine-tunes and writes ONNX models, with no C library.
//
// [Load] reads a [Model] and checks all of it. [Model.Open] gives a [Session],
// which compiles the model for each set of input shapes that it meets and
// serves any number of goroutines. A [Stream] carries a recurrent model's state
// from call to call. [Model.Module] turns a model into a layer that can be
// trained, and [Export] writes any of Volute's models as a file.
package onnx
