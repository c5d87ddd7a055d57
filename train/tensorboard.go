package train

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"math"
	"math/bits"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// TensorBoard is a [Monitor] that writes event files, for "tensorboard --logdir".
// It holds nothing back and keeps no file open, so it needs no closing. After a
// resume, TensorBoard drops what the earlier process recorded past that point.
type TensorBoard struct {
	Dir string

	path string // of this process's file, once that exists
}

// The fields of TensorFlow's messages that are used.
const (
	eventWallTime, eventStep, eventFileVersion, eventSummary, eventSessionLog = 1, 2, 3, 5, 7

	sessionStatus, sessionStart = 1, 1
	summaryValue                = 1
	valueTag, valueSimple       = 1, 2
)

// Record implements [Monitor].
func (b *TensorBoard) Record(step int, values map[string]float64) error {
	var records, summary []byte
	path := b.path
	if path == "" {
		if err := os.MkdirAll(b.Dir, 0o777); err != nil {
			return err
		}
		now := time.Now()
		path = filepath.Join(b.Dir, fmt.Sprintf("events.out.tfevents.%010d.%09d.%d", now.Unix(), now.Nanosecond(), os.Getpid()))
		start := protowire.AppendVarint(protowire.AppendTag(nil, sessionStatus, protowire.VarintType), sessionStart)
		records = appendEvent(appendEvent(nil, 0, eventFileVersion, []byte("brain.Event:2")), step, eventSessionLog, start)
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		value := protowire.AppendTag(appendField(nil, valueTag, []byte(strings.ToValidUTF8(name, "?"))), valueSimple, protowire.Fixed32Type)
		summary = appendField(summary, summaryValue, protowire.AppendFixed32(value, math.Float32bits(float32(values[name]))))
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return err
	}
	_, err = file.Write(appendEvent(records, step, eventSummary, summary))
	if err, b.path = errors.Join(err, file.Close()), path; err != nil {
		b.path = "" // nothing after half a record would be read
	}
	return err
}

func appendField(message []byte, field protowire.Number, content []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(message, field, protowire.BytesType), content)
}

// appendEvent appends a TFRecord: a length and an event, each with its checksum.
func appendEvent(records []byte, step int, field protowire.Number, content []byte) []byte {
	seconds := float64(time.Now().UnixMicro()) / 1e6
	event := protowire.AppendFixed64(protowire.AppendTag(nil, eventWallTime, protowire.Fixed64Type), math.Float64bits(seconds))
	event = protowire.AppendVarint(protowire.AppendTag(event, eventStep, protowire.VarintType), uint64(step))
	event = appendField(event, field, content)
	for _, part := range [][]byte{binary.LittleEndian.AppendUint64(nil, uint64(len(event))), event} {
		masked := bits.RotateLeft32(crc32.Checksum(part, crc32.MakeTable(crc32.Castagnoli)), -15) + 0xa282ead8
		records = binary.LittleEndian.AppendUint32(append(records, part...), masked)
	}
	return records
}
