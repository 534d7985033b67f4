package sim

import "time"

// never is later than any run.
const never time.Duration = 1 << 62

// event is an action, or else the arrival of a datagram. Those are most of a
// run, and so do without a closure.
type event struct {
	at     time.Duration
	action func()
	datagram
}

// queue is a binary heap of events by time.
type queue []event

func (q *queue) push(e event) {
	*q = append(*q, e)
	heap, i := *q, len(*q)-1
	for ; i > 0 && heap[(i-1)/2].at > e.at; i = (i - 1) / 2 {
		heap[i] = heap[(i-1)/2]
	}
	heap[i] = e
}

func (q *queue) pop() event {
	heap := *q
	first, last := heap[0], heap[len(heap)-1]
	heap = heap[:len(heap)-1]
	*q = heap
	i := 0
	for child := 1; child < len(heap); child = 2*i + 1 {
		if child+1 < len(heap) && heap[child+1].at < heap[child].at {
			child++
		}
		if heap[child].at >= last.at {
			break
		}
		heap[i], i = heap[child], child
	}
	if i < len(heap) {
		heap[i] = last
	}
	return first
}
