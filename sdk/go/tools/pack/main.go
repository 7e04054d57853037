// Pack publishes the SDK to a folder that GOPROXY can name with a file:// URL.
//
//	go -C tools run ./pack FOLDER VERSION
package main

import (
	"bytes"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"golang.org/x/mod/module"
	"golang.org/x/mod/zip"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: pack FOLDER VERSION")
	}
	if err := pack(os.Args[1], module.Version{Path: "toolbay.invalid/toolbay", Version: os.Args[2]}); err != nil {
		log.Fatal(err)
	}
}

func pack(proxy string, sdk module.Version) error {
	var archive bytes.Buffer
	if err := zip.CreateFromDir(&archive, sdk, ".."); err != nil {
		return err
	}
	manifest, err := os.ReadFile("../go.mod")
	if err != nil {
		return err
	}
	folder := filepath.Join(proxy, sdk.Path, "@v")
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return err
	}
	for name, data := range map[string][]byte{
		"list":                []byte(sdk.Version + "\n"),
		sdk.Version + ".info": fmt.Appendf(nil, `{"Version":%q}`, sdk.Version),
		sdk.Version + ".mod":  manifest,
		sdk.Version + ".zip":  archive.Bytes(),
	} {
		if err := os.WriteFile(filepath.Join(folder, name), data, 0o666); err != nil {
			return err
		}
	}
	return nil
}
