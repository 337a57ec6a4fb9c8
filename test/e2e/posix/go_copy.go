// go_copy FROM TO copies a tree with a goroutine for each file. Go makes its system calls without the C library.
package main

import (
	"io"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func copyFile(from, to string) {
	source, err := os.Open(from)
	check(err)
	defer source.Close()
	draft, err := os.CreateTemp(filepath.Dir(to), "draft")
	check(err)
	check(syscall.Flock(int(draft.Fd()), syscall.LOCK_EX))
	_, err = io.Copy(draft, source)
	check(err)
	check(draft.Sync())
	check(draft.Close())
	check(os.Rename(draft.Name(), to))
}

func main() {
	var copies sync.WaitGroup
	check(filepath.WalkDir(os.Args[1], func(from string, entry fs.DirEntry, err error) error {
		check(err)
		to := os.Args[2] + strings.TrimPrefix(from, os.Args[1])
		if entry.IsDir() {
			return os.Mkdir(to, 0o755)
		}
		copies.Add(1)
		go func() {
			defer copies.Done()
			copyFile(from, to)
		}()
		return nil
	}))
	copies.Wait()
}
