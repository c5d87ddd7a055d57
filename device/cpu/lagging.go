package cpu

// ReadLagging implements driver.LaggingReader. There is no queue to lag behind.
func (b *buffer) ReadLagging(dst []byte) error {
	src, err := b.hold(0, len(dst))
	if err != nil {
		return err
	}
	defer b.release()
	copy(dst, src)
	return nil
}
