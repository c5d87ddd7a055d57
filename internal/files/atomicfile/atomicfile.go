// Package atomicfile replaces files whole or not at all, on every system.
package atomicfile

import (
	"bufio"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path/filepath"
)

// Partial ends the name of a file that is being written. Only a process that was
// killed leaves one behind.
const Partial = ".partial"

// Write makes what fill writes the content of path. If it fails, or the machine
// stops, path is as it was.
func Write(path string, fill func(io.Writer) error) error {
	file, err := os.OpenFile(path+"."+rand.Text()[:8]+Partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	w := bufio.NewWriterSize(file, 1<<16)
	if err = fill(w); err == nil {
		err = errors.Join(w.Flush(), file.Sync())
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	if folder, err := os.Open(filepath.Dir(path)); err == nil {
		_ = folder.Sync() // makes the new name last, on the systems that can
		folder.Close()
	}
	return nil
}
