// Package ir defines the primitives that every model is reduced to.
//
// A graph is a set of [Value] pointers: each leads to the [Node] that makes
// it. An [Op] says what it computes and what types it yields, and through small
// optional interfaces what the compiler and the tuner need to know of it.
// Gradients, passes and kernels live in other packages.
//
// Ops come in two levels. Elementwise ops, reductions and shape ops describe a
// model and are lowered to [Fused] loops. Those loops and the ops that
// implement [Kernel] are all that a device ever sees, always over dense,
// row-major operands. A kernel that the device lacks is spelled in simpler
// ops, by package decompose.
package ir
