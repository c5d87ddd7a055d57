package ir

// Table holds a T for each value, at first the zero T. The zero Table is ready to use,
// by one goroutine.
//
// Values that were made one after another lie side by side in it. A walk over a large
// graph therefore stays in the processor's cache, which with a map it would not.
type Table[T any] struct {
	pages map[uint64]*[pageSize]T
	// The page that was used last saves most lookups.
	last       *[pageSize]T
	lastNumber uint64
}

const pageSize = 32

// Get returns v's entry. That of nil is zero.
func (t *Table[T]) Get(v *Value) (entry T) {
	if v != nil && t.turnTo(v.serial/pageSize) {
		return t.last[v.serial%pageSize]
	}
	return entry
}

// Set sets v's entry.
func (t *Table[T]) Set(v *Value, entry T) { *t.At(v) = entry }

// At returns the address of v's entry, which stays valid.
func (t *Table[T]) At(v *Value) *T {
	if number := v.serial / pageSize; !t.turnTo(number) {
		t.addPage(number)
	}
	return &t.last[v.serial%pageSize]
}

// turnTo makes a page the last, if there is such a page.
func (t *Table[T]) turnTo(number uint64) bool {
	if t.last != nil && number == t.lastNumber {
		return true
	}
	page := t.pages[number]
	if page == nil {
		return false
	}
	t.last = page
	t.lastNumber = number
	return true
}

func (t *Table[T]) addPage(number uint64) {
	if t.last != nil && t.pages == nil { // a single page needs no map
		t.pages = map[uint64]*[pageSize]T{t.lastNumber: t.last}
	}
	t.last = new([pageSize]T)
	t.lastNumber = number
	if t.pages != nil {
		t.pages[number] = t.last
	}
}
