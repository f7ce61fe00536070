package hub

import "slices"

// fifo is a list that is cheap to change at either end. The zero fifo is empty, and holds no memory.
type fifo[T any] struct {
	all  []T
	head int
}

func (f *fifo[T]) len() int   { return len(f.all) - f.head }
func (f *fifo[T]) items() []T { return f.all[f.head:] }

func (f *fifo[T]) push(v T) {
	if len(f.all) == cap(f.all) && f.head > len(f.all)/2 {
		f.all, f.head = slices.Delete(f.all, 0, f.head), 0
	}
	f.all = append(f.all, v)
}

// drop removes the first n.
func (f *fifo[T]) drop(n int) {
	clear(f.all[f.head : f.head+n])
	if f.head += n; f.head == len(f.all) {
		f.all, f.head = f.all[:0], 0
	}
}

// take removes the element at i.
func (f *fifo[T]) take(i int) T {
	items := f.items()
	v := items[i]
	copy(items[1:], items[:i])
	f.drop(1)
	return v
}

func (f *fifo[T]) insert(i int, v T) {
	if f.head == 0 {
		room := len(f.all)/2 + 1
		f.all, f.head = append(make([]T, room, room+len(f.all)), f.all...), room
	}
	f.head--
	items := f.items()
	copy(items, items[1:i+1])
	items[i] = v
}

func (f *fifo[T]) deleteFunc(del func(T) bool) {
	f.all = f.all[:f.head+len(slices.DeleteFunc(f.items(), del))]
}
