package data

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf16"

	"github.com/volute-ml/volute/internal/hostmem"
)

// unread is the archives and compressions that are told by their first bytes.
var unread = map[string]string{
	"PK\x03\x04": "zip", "\xfd7zXZ\x00": "xz", "\x28\xb5\x2f\xfd": "zstd", "BZh91AY&SY": "bzip2", "7z\xbc\xaf\x27\x1c": "7z",
}

// decompressed returns r's content, unpacked if it is gzipped.
func decompressed(r io.Reader) (*bufio.Reader, error) {
	buffered := bufio.NewReader(r)
	start, err := buffered.Peek(3)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if string(start) != "\x1f\x8b\x08" {
		return buffered, nil
	}
	unpacked, err := gzip.NewReader(buffered)
	if err != nil {
		return nil, err
	}
	return bufio.NewReader(unpacked), nil
}

// refuseArchive returns an error if r is packed in a way that is not read.
func refuseArchive(r *bufio.Reader) error {
	start, err := r.Peek(10)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	for magic, format := range unread {
		if strings.HasPrefix(string(start), magic) {
			return fmt.Errorf("it is a %s file; unpack it first, as only gzip is read", format)
		}
	}
	return nil
}

// readFile decodes a file that may be gzipped, and names it in any error.
func readFile[T any](path string, decode func(io.Reader) (T, error)) (content T, err error) {
	file, err := os.Open(path)
	if err != nil {
		return content, err
	}
	defer file.Close()
	r, err := decompressed(file)
	if err == nil {
		err = refuseArchive(r)
	}
	if err == nil {
		content, err = decode(r)
	}
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		err = fmt.Errorf("%s is truncated: %w", path, err)
	case err != nil && !errors.As(err, new(*os.PathError)):
		err = fmt.Errorf("%s: %w", path, err)
	}
	return content, err
}

// ReadText returns a text file's bytes, up to 1 GiB, the same however it was saved:
// gzipped or not, with CRLF or LF, with a byte order mark or none, and in UTF-16 if
// it has a mark. Any other bytes stay as they are.
func ReadText(path string) ([]byte, error) { return readText(path, 1<<30) }

func readText(path string, limit int) ([]byte, error) {
	tooLong := fmt.Errorf("the text is past the limit of %d bytes; read a larger one in parts", limit)
	text, err := readFile(path, func(r io.Reader) ([]byte, error) {
		if info, err := os.Stat(path); err == nil && info.Size() > int64(limit) {
			return nil, tooLong
		}
		text, err := hostmem.ReadAll(r, limit+1)
		if len(text) > limit {
			err = tooLong
		}
		return text, err
	})
	if err != nil {
		return nil, err
	}
	for mark, order := range map[string]binary.ByteOrder{"\xff\xfe": binary.LittleEndian, "\xfe\xff": binary.BigEndian} {
		if bytes.HasPrefix(text, []byte(mark)) && len(text)%2 == 0 {
			units := make([]uint16, len(text)/2)
			for i := range units {
				units[i] = order.Uint16(text[2*i:])
			}
			text = []byte(string(utf16.Decode(units)))
		}
	}
	return bytes.ReplaceAll(bytes.TrimPrefix(text, []byte("\ufeff")), []byte("\r\n"), []byte("\n")), nil
}
