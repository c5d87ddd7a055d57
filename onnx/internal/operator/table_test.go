package operator

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "rewrite the documentation's table of operators")

func supportTable() string {
	var text strings.Builder
	var limits []string
	limited := map[string][]string{}
	fmt.Fprintf(
		&text,
		"\nThere are %d, each from opset %d or from the one in brackets.\n\n| Family | Operators |\n|---|---|\n",
		len(byName),
		OldestOpset,
	)
	for _, family := range Families {
		var names []string
		for _, o := range family.Operators {
			fullName := o.Name
			o.Name = strings.TrimPrefix(o.Name, microsoftDomain)
			if names = append(names, o.Name); o.Since > OldestOpset {
				names[len(names)-1] += fmt.Sprintf(" (%d)", o.Since)
			}
			if o.Limits != "" && limited[o.Limits] == nil {
				limits = append(limits, o.Limits)
			}
			limited[o.Limits] = append(limited[o.Limits], fullName)
		}
		slices.Sort(names)
		fmt.Fprintf(&text, "| %s | %s |\n", family.Name, strings.Join(names, ", "))
	}
	text.WriteString("\n| Operators | Limits |\n|---|---|\n")
	for _, limit := range limits {
		fmt.Fprintf(&text, "| %s | %s |\n", strings.Join(limited[limit], ", "), limit)
	}
	return text.String()
}

func TestTheDocumentationListsTheOperators(t *testing.T) {
	const path, marker = "../../../docs/onnx.md", "-update -->\n"
	page, err := os.ReadFile(path)
	require.NoError(t, err)
	prose, table, found := strings.Cut(strings.ReplaceAll(string(page), "\r\n", "\n"), marker)
	require.True(t, found)
	if *update {
		require.NoError(t, os.WriteFile(path, []byte(prose+marker+supportTable()), 0o666))
		return
	}
	assert.Equal(t, supportTable(), table, "run this test with -update")
}

func TestNoOperatorIsListedTwice(t *testing.T) {
	rows := 0
	for _, family := range Families {
		rows += len(family.Operators)
	}
	assert.Len(t, byName, rows)
}
