package stockops

import (
	"reflect"
	"unsafe"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/ir"
)

// Gorgonia exports neither its op types nor their settings, so they are read by
// reflection.

// field returns what finds a field, of type T, in an S.
func field[S, T any](name string) func(*S) *T {
	f, found := reflect.TypeFor[S]().FieldByName(name)
	found = found && f.Type == reflect.TypeFor[T]()
	return func(s *S) *T {
		if !found {
			ir.Failf("%T has no field %s of type %v, as it has in Gorgonia v0.9.18", s, name, reflect.TypeFor[T]())
		}
		return (*T)(unsafe.Add(unsafe.Pointer(s), f.Offset))
	}
}

// private returns a field of a struct, or of what a pointer points to, as a T.
func private[T any](of any, name string) T {
	v := reflect.Indirect(reflect.ValueOf(of))
	if !v.CanAddr() {
		addressable := reflect.New(v.Type()).Elem()
		addressable.Set(v)
		v = addressable
	}
	field, want := v.FieldByName(name), reflect.TypeFor[T]()
	if !field.IsValid() || !field.Type().ConvertibleTo(want) {
		ir.Failf("%T has no field %s of type %v, as it has in Gorgonia v0.9.18", of, name, want)
	}
	var value T
	reflect.ValueOf(&value).Elem().Set(reflect.NewAt(field.Type(), unsafe.Pointer(field.UnsafeAddr())).Elem().Convert(want))
	return value
}

var gorgoniaPath = reflect.TypeFor[gorgonia.Node]().PkgPath()

// kind returns the name of one of Gorgonia's own types, and "" for any other.
func kind(of any) string {
	t := reflect.TypeOf(of)
	if t != nil && t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t == nil || t.PkgPath() != gorgoniaPath {
		return ""
	}
	return t.Name()
}

// HasDual reports whether a node holds its gradient itself, not in another node.
func HasDual(n *gorgonia.Node) bool {
	return kind(private[gorgonia.Value](n, "boundTo")) == "dualValue"
}

// Options is what a list of [gorgonia.VMOpt] asks of a tape machine.
type Options struct {
	Evaluate           bool
	Trace              bool
	WatchNaN, WatchInf bool
	Watched            gorgonia.Nodes
	// Accumulate says that gradients add up: those of Duals or, if it is empty, all.
	Accumulate bool
	Duals      gorgonia.Nodes
}

// ReadOptions applies options to a blank tape machine, the only thing that they
// accept, and returns what they set. It fails through [ir.Failf].
func ReadOptions(options []gorgonia.VMOpt) Options {
	apply := func(options ...gorgonia.VMOpt) gorgonia.VM {
		blank := reflect.New(reflect.TypeOf(gorgonia.NewTapeMachine).Out(0).Elem()).Interface().(gorgonia.VM)
		for _, option := range options {
			option(blank)
		}
		return blank
	}
	tape := apply(options...)
	has := func(option gorgonia.VMOpt) bool {
		return private[uint16](tape, "runFlags")&private[uint16](apply(option), "runFlags") != 0
	}
	return Options{
		Evaluate: private[bool](tape, "evalMode"), Trace: has(gorgonia.TraceExec()),
		WatchNaN: has(gorgonia.WithNaNWatch()), WatchInf: has(gorgonia.WithInfWatch()),
		Watched:    private[gorgonia.Nodes](tape, "watchNodes"),
		Accumulate: has(gorgonia.BindDualValues()), Duals: private[gorgonia.Nodes](tape, "bindNodesDV"),
	}
}
