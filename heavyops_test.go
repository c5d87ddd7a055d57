package volute_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// inspect visits the syntax of the packages that a pattern matches, but for tests.
func inspect(t *testing.T, pattern string, visit func(n ast.Node, at token.Position)) {
	paths, err := filepath.Glob(filepath.Join(pattern, "*.go"))
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	files := token.NewFileSet()
	for _, path := range paths {
		if strings.HasSuffix(path, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(files, path, nil, 0)
		require.NoError(t, err)
		for n := range ast.Preorder(file) {
			visit(n, files.Position(n.Pos()))
		}
	}
}

// heavyOps returns the types of package ir that say how they narrow, as every kernel
// must, but for those that the compiler itself is made of.
func heavyOps(t *testing.T) []string {
	basic := []string{"Fused", "Joint", "Gather", "SendBucket"}
	var names []string
	inspect(t, "internal/ir", func(n ast.Node, _ token.Position) {
		method, ok := n.(*ast.FuncDecl)
		if !ok || method.Name.Name != "Narrowing" && method.Name.Name != "kernel" {
			return
		}
		if name := method.Recv.List[0].Type.(*ast.Ident).Name; !slices.Contains(basic, name) {
			names = append(names, name)
		}
	})
	return names
}

func TestTheTunerAndThePassesNameNoHeavyOp(t *testing.T) {
	heavy := heavyOps(t)
	require.Subset(t, heavy, []string{"MatMul", "Conv", "PoolGrad", "RNN", "Int8RNN", "CTC", "Normalize"})
	for _, pattern := range []string{"internal/compiler/*", "internal/runtime/engine", "autotune"} {
		inspect(t, pattern, func(n ast.Node, at token.Position) {
			selector, ok := n.(*ast.SelectorExpr)
			if !ok {
				return
			}
			if pkg, ok := selector.X.(*ast.Ident); ok && pkg.Name == "ir" {
				// An op's constants start with its name.
				named := slices.ContainsFunc(heavy, func(op string) bool { return strings.HasPrefix(selector.Sel.Name, op) })
				assert.False(t, named, "%v names ir.%s; give the op a method instead", at, selector.Sel.Name)
			}
		})
	}
}
