package flow

import (
	"bytes"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/onnx/internal/pb"
)

// Exporters store equal tensors once, and store parameters like any other constant.
// This file recovers, from what they leave in the file, which parameters the model
// had. That matters only for training.

// kind is what a constant was in the model that was exported.
type kind uint8

const (
	unknownKind kind = iota
	parameterKind
	bufferKind // never trained
)

// The notes of torch.export.
const (
	signatureNote = "pkg.torch.export.ExportedProgram.graph_signature"
	callNote      = "pkg.torch.onnx.fx_node"
	foldingNote   = "pkg.onnxscript.optimizer.folded_from"
)

var (
	signatureLine = regexp.MustCompile(`(?m)^(\w+): (PARAMETER|BUFFER|CONSTANT_TENSOR) target='(.*?)'`)
	callArgument  = regexp.MustCompile(`%(\w+)`)
	quotedName    = regexp.MustCompile(`'(.*?)'`)
	// generatedName matches what PyTorch calls a value that is no attribute of a module.
	generatedName = regexp.MustCompile(`^(/|onnx::|\d+$)|_output_\d+$`)
	// bufferName matches what buffers are called by custom, for files that do not mark them.
	bufferName = regexp.MustCompile(`running_(mean|var)$|(^|\.)((pixel_)?(mean|std)|(attn_|causal_)?mask|pe|inv_freq|window|fb)$`)
)

// anyParameter stands for a source of which the file does not give the name.
const anyParameter = "*"

func note(entries []*pb.Entry, key string) string {
	for _, entry := range entries {
		if entry.Key == key {
			return entry.Value
		}
	}
	return ""
}

// origins is what a file tells of the initializers of its main graph.
type origins struct {
	stored  map[string]bool
	kinds   map[string]kind
	sources map[string][]string // of what torch.export has folded
	// byTorchScript says that PyTorch's older exporter wrote the file. It stores no
	// literal as an initializer.
	byTorchScript bool
	// learnt marks the names that some operator reads as more than a statistic.
	learnt map[string]bool

	targets map[string]string // the names of torch.export's placeholders in the module
	// genuine marks the initializers that some node reads under their own name.
	genuine map[string]bool
}

func originsOf(file *pb.Model) *origins {
	g := file.Graph
	o := &origins{
		stored: map[string]bool{}, kinds: map[string]kind{}, sources: map[string][]string{}, learnt: map[string]bool{},
		targets: map[string]string{}, genuine: map[string]bool{},
		byTorchScript: file.Producer == "pytorch",
	}
	for _, t := range g.Initializers {
		o.stored[t.Name] = true
	}
	o.readSignature(g)
	for _, n := range g.Nodes {
		o.byTorchScript = o.byTorchScript && !strings.HasPrefix(n.Name, "node_")
		called := o.called(n)
		for i, name := range n.Inputs {
			o.learnt[name] = o.learnt[name] || n.Op != "Identity" && roleOf(n.Op, i) != statistic
			o.genuine[name] = o.genuine[name] || slices.Contains(called, name)
		}
	}
	return o
}

func (o *origins) readSignature(g *pb.Graph) {
	for _, line := range signatureLine.FindAllStringSubmatch(note(g.Metadata, signatureNote), -1) {
		placeholder, target := line[1], line[3]
		o.targets[placeholder] = target
		o.kinds[target] = bufferKind
		if line[2] == "PARAMETER" {
			o.kinds[target] = parameterKind
		}
	}
	for _, v := range g.Values {
		sources := quotedName.FindAllStringSubmatch(note(v.Metadata, foldingNote), -1)
		fromParameter := slices.ContainsFunc(sources, func(source []string) bool {
			return o.kinds[source[1]] == parameterKind || o.kinds[o.targets[source[1]]] == parameterKind
		})
		for _, source := range sources {
			o.sources[v.Name] = append(o.sources[v.Name], source[1], o.targets[source[1]])
		}
		if len(o.targets) > 0 && len(sources) > 0 && !fromParameter && o.kinds[v.Name] == unknownKind {
			o.kinds[v.Name] = bufferKind
		}
	}
}

func (o *origins) kindOf(name string) kind {
	switch {
	case o.kinds[name] != unknownKind:
		return o.kinds[name]
	case bufferName.MatchString(name):
		return bufferKind
	case o.byTorchScript && !generatedName.MatchString(name):
		return parameterKind
	default:
		return unknownKind
	}
}

func (o *origins) foldedFrom(name string) []string {
	if o.byTorchScript && generatedName.MatchString(name) {
		return []string{anyParameter}
	}
	return o.sources[name]
}

// called returns the module's tensors that the call behind a node was given.
func (o *origins) called(n *pb.Node) []string {
	var names []string
	for _, argument := range callArgument.FindAllStringSubmatch(note(n.Metadata, callNote), -1) {
		if target, ok := o.targets[argument[1]]; ok {
			names = append(names, target)
		}
	}
	return names
}

// meant returns the name of the tensor that an input stands for. It differs from
// the input's if the exporter has put an equal initializer in its place.
func (o *origins) meant(n *pb.Node, input int) string {
	name := n.Inputs[input]
	if !o.stored[name] {
		return name
	}
	if own := o.calledFor(n, input); own != "" && !o.stored[own] && o.genuine[name] {
		return own
	}
	if roleOf(n.Op, input) == statistic && o.learnt[name] {
		return name + "#statistic"
	}
	return name
}

// calledFor matches an input to an argument of the call: by its place or, where one
// call has become several nodes, by the last part of its name.
func (o *origins) calledFor(n *pb.Node, input int) string {
	name, called := n.Inputs[input], o.called(n)
	places := slices.DeleteFunc(ir.Axes(len(n.Inputs)), func(i int) bool { return !o.genuine[n.Inputs[i]] })
	if at := slices.Index(places, input); at >= 0 && len(places) == len(called) {
		return called[at]
	}
	called = slices.DeleteFunc(called, func(other string) bool { return path.Ext(other) != path.Ext(name) })
	if len(called) == 1 {
		return called[0]
	}
	return ""
}

// isCopy reports whether a node stands for a parameter of its own that equals an
// initializer. The Identity may also be one of several reads of a shared variable,
// or one more use of a weight that was folded, which a fresh layer's zeros are not.
func (o *origins) isCopy(n *pb.Node, value ir.Array) bool {
	if n.Op != "Identity" || !o.stored[n.Inputs[0]] || !o.byTorchScript && !o.learnt[n.Inputs[0]] {
		return false
	}
	size := min(value.DType.Size(), len(value.Data))
	uniform := bytes.Equal(value.Data[size:], value.Data[:len(value.Data)-size])
	name := n.Outputs[0]
	return !generatedName.MatchString(name) || uniform && !strings.Contains(name, "_output_")
}
