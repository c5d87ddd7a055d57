package format

import (
	"bytes"
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/volute-ml/volute/onnx/internal/pb"
)

func TestAdoptedWeightsStayInTheFile(t *testing.T) {
	want := &pb.Model{Opsets: []*pb.Opset{{Version: 20}}, Graph: &pb.Graph{}}
	for i := range 9 { // at every alignment, and the first with no room before it
		raw := bytes.Repeat([]byte{1, byte(i), 3, 4}, 1000+i)
		want.Graph.Initializers = append(
			want.Graph.Initializers,
			&pb.Tensor{Name: strings.Repeat("w", i), Raw: raw},
			&pb.Tensor{Floats: []float32{1}},
		)
	}
	data, err := proto.Marshal(want)
	require.NoError(t, err)
	for cut := 1; cut < len(data); cut += 997 {
		_, err := new(Reader).CopyModel(data[:cut])
		require.Error(t, err)
	}

	var reader Reader
	got, err := reader.CopyModel(data)
	require.NoError(t, err)
	assert.True(t, proto.Equal(want, got))
	for _, tensor := range got.Graph.Initializers {
		if len(tensor.Raw) > 0 {
			offset := uintptr(unsafe.Pointer(&tensor.Raw[0])) - uintptr(unsafe.Pointer(&reader.blocks[0].Bytes[0]))
			assert.Less(t, offset, uintptr(len(data)))
		}
	}
}
