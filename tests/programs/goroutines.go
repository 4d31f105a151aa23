// Eight goroutines recurse 300 deep, on stacks that grow, and yield at the bottom so that they
// change threads. It prints "total 2408".
package main

import (
	"fmt"
	"os"
	"time"
)

//go:noinline
func descend(id int, depth int) int {
	var room [64]int
	room[depth%64] = depth
	if depth == 0 {
		time.Sleep(20 * time.Millisecond)
		return 1
	}
	return descend(id, depth-1) + 1 + room[(depth+1)%64]
}

//go:noinline
func serve(id int, path string) (count int, length int) {
	return descend(id, 300), len(path)
}

func main() {
	counts := make(chan int)
	for id := 0; id < 8; id++ {
		go func(id int) {
			count, _ := serve(id, "/users")
			counts <- count
		}(id)
	}

	total := 0
	for id := 0; id < 8; id++ {
		total += <-counts
	}
	fmt.Fprintln(os.Stderr, "total", total)
}
