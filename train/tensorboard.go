package train

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"iter"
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

const eventFilePrefix = "events.out.tfevents."

// The fields of TensorFlow's messages that are used.
const (
	eventWallTime, eventStep, eventFileVersion, eventSummary, eventSessionLog = 1, 2, 3, 5, 7

	sessionStatus, sessionStart           = 1, 1
	summaryValue                          = 1
	valueTag, valueSimple, valueHistogram = 1, 2, 5
)

// The fields of a HistogramProto.
const (
	histogramMin = 1 + iota
	histogramMax
	histogramCount
	histogramSum
	histogramSumOfSquares
	histogramLimits
	histogramCounts
)

// Record implements [Monitor].
func (b *TensorBoard) Record(step int, values map[string]float64) error {
	var summary []byte
	for _, name := range slices.Sorted(maps.Keys(values)) {
		value := protowire.AppendTag(tagged(name), valueSimple, protowire.Fixed32Type)
		summary = appendField(summary, summaryValue, protowire.AppendFixed32(value, math.Float32bits(float32(values[name]))))
	}
	return b.write(step, summary)
}

// RecordHistograms implements [HistogramMonitor].
func (b *TensorBoard) RecordHistograms(step int, histograms map[string]Histogram) error {
	var summary []byte
	for _, name := range slices.Sorted(maps.Keys(histograms)) {
		if h := histograms[name]; len(h.Counts) > 0 {
			summary = appendField(summary, summaryValue, appendField(tagged(name), valueHistogram, h.proto()))
		}
	}
	return b.write(step, summary)
}

// tagged starts a value of a summary.
func tagged(name string) []byte {
	return appendField(nil, valueTag, []byte(strings.ToValidUTF8(name, "?")))
}

func (h Histogram) proto() []byte {
	var message []byte
	add := func(number protowire.Number, x float64) {
		message = protowire.AppendTag(message, number, protowire.Fixed64Type)
		message = protowire.AppendFixed64(message, math.Float64bits(x))
	}
	total := 0
	for i, count := range h.Counts {
		add(histogramLimits, h.Min+(h.Max-h.Min)*float64(i+1)/float64(len(h.Counts)))
		add(histogramCounts, float64(count))
		total += count
	}
	add(histogramMin, h.Min)
	add(histogramMax, h.Max)
	add(histogramCount, float64(total))
	add(histogramSum, h.Sum)
	add(histogramSumOfSquares, h.SumOfSquares)
	return message
}

// write appends a summary to the process's file, which it starts if need be.
func (b *TensorBoard) write(step int, summary []byte) error {
	var records []byte
	path := b.path
	if path == "" {
		if err := os.MkdirAll(b.Dir, 0o777); err != nil {
			return err
		}
		now := time.Now()
		path = filepath.Join(b.Dir, fmt.Sprintf("%s%010d.%09d.%d", eventFilePrefix, now.Unix(), now.Nanosecond(), os.Getpid()))
		start := protowire.AppendVarint(protowire.AppendTag(nil, sessionStatus, protowire.VarintType), sessionStart)
		records = appendEvent(appendEvent(nil, 0, eventFileVersion, []byte("brain.Event:2")), step+1, eventSessionLog, start)
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return err
	}
	_, err = file.Write(appendEvent(records, step, eventSummary, summary))
	err = errors.Join(err, file.Close())
	b.path = path
	if err != nil {
		b.path = "" // nothing after half a record would be read
	}
	return err
}

func appendField(message []byte, number protowire.Number, content []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(message, number, protowire.BytesType), content)
}

// appendEvent appends a TFRecord: a length and an event, each with its checksum.
func appendEvent(records []byte, step int, number protowire.Number, content []byte) []byte {
	seconds := float64(time.Now().UnixMicro()) / 1e6
	event := protowire.AppendFixed64(protowire.AppendTag(nil, eventWallTime, protowire.Fixed64Type), math.Float64bits(seconds))
	event = protowire.AppendVarint(protowire.AppendTag(event, eventStep, protowire.VarintType), uint64(step))
	event = appendField(event, number, content)
	for _, part := range [][]byte{binary.LittleEndian.AppendUint64(nil, uint64(len(event))), event} {
		records = binary.LittleEndian.AppendUint32(append(records, part...), maskedChecksum(part))
	}
	return records
}

func maskedChecksum(data []byte) uint32 {
	return bits.RotateLeft32(crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)), -15) + 0xa282ead8
}

// read adds the numbers in a folder's event files, oldest first. A file ends at its
// first damaged record, which a killed process may leave.
func (c curves) read(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), eventFilePrefix) {
			continue
		}
		records, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		if err != nil {
			return err
		}
		for event, rest := cutEvent(records); event != nil; event, rest = cutEvent(rest) {
			step, _ := protowire.ConsumeVarint(field(event, eventStep))
			if field(event, eventSessionLog) != nil {
				for name := range c {
					c.cut(name, float64(step))
				}
			}
			for value := range fields(field(event, eventSummary), summaryValue) {
				if x, n := protowire.ConsumeFixed32(field(value, valueSimple)); n > 0 {
					c.add(string(field(value, valueTag)), sample{float64(step), float64(math.Float32frombits(x))})
				}
			}
		}
	}
	return nil
}

// cutEvent returns the first record's event, or nil, and the records after it.
func cutEvent(records []byte) (event, rest []byte) {
	const head, tail = 12, 4
	if len(records) < head+tail || binary.LittleEndian.Uint64(records) > uint64(len(records)-head-tail) {
		return nil, nil
	}
	end := head + binary.LittleEndian.Uint64(records)
	if binary.LittleEndian.Uint32(records[end:]) != maskedChecksum(records[head:end]) {
		return nil, nil
	}
	return records[head:end], records[end+tail:]
}

// fields yields the contents of a message's fields that have a number.
func fields(message []byte, number protowire.Number) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for {
			found, kind, size := protowire.ConsumeField(message)
			if size < 0 {
				return
			}
			content := message[protowire.SizeTag(found):size]
			if kind == protowire.BytesType {
				content, _ = protowire.ConsumeBytes(content)
			}
			message = message[size:]
			if found == number && !yield(content) {
				return
			}
		}
	}
}

func field(message []byte, number protowire.Number) []byte {
	for content := range fields(message, number) {
		return content
	}
	return nil
}
