package data_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/data"
)

func TestVocabulary(t *testing.T) {
	v := data.NewVocabulary(data.Words, []string{"two  one", "</s> one\n"}, "<s>", "</s>")
	assert.Equal(t, []string{"<s>", "</s>", "one", "two"}, v.Tokens())
	assert.Equal(t, v, data.NewVocabulary(data.Words, nil, v.Tokens()...))
	numbers, err := v.Encode([]string{" two </s>", ""})
	require.NoError(t, err)
	assert.Equal(t, [][]int32{{3, 1}, nil}, numbers)
	texts, err := v.Decode(numbers)
	require.NoError(t, err)
	assert.Equal(t, []string{"two </s>", ""}, texts)

	_, err = v.Encode([]string{"six"})
	require.ErrorContains(t, err, `"six" is not in`)
	_, err = v.Decode([][]int32{{4}})
	require.ErrorContains(t, err, "no token 4 among 4")

	v = data.NewVocabulary(data.Characters, []string{"é a"})
	padded, _, err := v.Pad([]string{"aé", " "}, data.Padding[int32]{Fill: -1})
	require.NoError(t, err)
	assert.Equal(t, []int32{1, 0, 2, -1}, padded.Data())
	texts, err = v.Decode([][]int32{{2, 0, 1}})
	require.NoError(t, err)
	assert.Equal(t, []string{"é a"}, texts)
}

func TestSplit(t *testing.T) {
	all := []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}
	for share, want := range map[float64]int{0: 0, 0.01: 1, 0.3: 3, 0.99: 9, 1: 10} {
		kept, held := data.Split(all, share, 1)
		assert.Len(t, held, want)
		assert.ElementsMatch(t, all, slices.Concat(kept, held))
	}
	_, first := data.Split(all, 0.5, 1)
	_, again := data.Split(all, 0.5, 1)
	_, other := data.Split(all, 0.5, 2)
	assert.Equal(t, first, again)
	assert.NotEqual(t, first, other)
}

func TestPaddingBatchFirstAndUnpadding(t *testing.T) {
	sequences := [][]int32{{1, 2}, nil, {3, 4, 5, 6}}
	padded, _, err := data.Pad(sequences, data.Padding[int32]{Fill: 9, Width: 3, Features: 2, BatchFirst: true})
	require.NoError(t, err)
	assert.EqualValues(t, []int{3, 3, 2}, padded.Shape())
	assert.Equal(t, []int32{1, 2, 9, 9, 9, 9, 9, 9, 9, 9, 9, 9, 3, 4, 5, 6, 9, 9}, padded.Data())

	padded, lengths, err := data.Pad(sequences, data.Padding[int32]{Width: 3})
	require.NoError(t, err)
	again, err := data.Unpad[int32](padded, lengths)
	require.NoError(t, err)
	assert.Equal(t, sequences, again)
	lengths.Int32s()[1] = 7
	_, err = data.Unpad[int32](padded, lengths)
	require.ErrorContains(t, err, "row 1 has length 7")
}
