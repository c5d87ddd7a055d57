// Package asmgen holds the programs that write the CPU kernels' assembly, one
// folder for each package of kernels. It is a module of its own so that users of
// Volute do not download avo. Run "go generate ./..." in this folder.
package asmgen
