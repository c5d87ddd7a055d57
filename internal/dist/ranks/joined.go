package ranks

// Joined reports whether this process works with others, which it does from the
// first [Join] under a launcher.
func Joined() bool {
	job.Lock()
	defer job.Unlock()
	return job.world != nil
}
