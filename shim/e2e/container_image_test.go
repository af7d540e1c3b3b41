//go:build guest

package e2e

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"sync"
	"testing"
)

const (
	// imageName is the image of the Docker and Kubernetes recipes, and of a pod's sandbox.
	imageName = "render:1"
	// renderScript is the image's ./render. Its cleanup writes to the container's log.
	renderScript = "#!/bin/sh\nexec leak threads 1 512 /dev/stdout\n"
)

// newContainerSandbox returns a sandbox in the guest that has Docker and the kubelet,
// once startRuntime has succeeded.
func newContainerSandbox(t *testing.T, startRuntime func() error) *sandbox {
	t.Helper()
	skipUnless(t, os.Getenv("OOMSHIM_GUEST") == "containers", "the containers guest is required")
	t.Cleanup(func() {
		if t.Failed() {
			log, _ := exec.Command("journalctl", "-n", "60", "-o", "cat").CombinedOutput()
			t.Logf("last lines of journalctl:\n%s", log)
		}
	})
	requireNoError(t, startRuntime())
	return newSandbox(t, modeCgroup)
}

// startWithImage starts a systemd unit, and passes the image to the command importArgv.
func startWithImage(unit string, importArgv ...string) error {
	image, err := buildImage()
	if err != nil {
		return err
	}
	if err := runInRepository("systemctl", "start", unit); err != nil {
		return err
	}
	cmd := exec.Command(importArgv[0], importArgv[1:]...)
	cmd.Stdin = bytes.NewReader(image)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("run %q: %w\n%s", importArgv, err, output)
	}
	return nil
}

// buildImage returns the image in the format of docker save, which containerd reads too.
var buildImage = sync.OnceValues(func() ([]byte, error) {
	files, err := readImageFiles()
	if err != nil {
		return nil, err
	}
	layer, err := buildArchive(files)
	if err != nil {
		return nil, err
	}
	return buildArchive(map[string][]byte{
		"layer.tar":     layer,
		"manifest.json": fmt.Appendf(nil, `[{"Config": "config.json", "RepoTags": [%q], "Layers": ["layer.tar"]}]`, imageName),
		"config.json": fmt.Appendf(nil, `{"os": "linux", "architecture": "amd64", "rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]},
			"config": {"Env": ["PATH=/bin"], "Cmd": ["sleep", "infinity"]}}`, sha256.Sum256(layer)),
	})
})

// readImageFiles returns the programs and their libraries, by their paths in the image.
func readImageFiles() (map[string][]byte, error) {
	libraries, err := exec.Command("ldd", "/bin/sh", "/bin/sleep", binDir+"/leak").Output()
	if err != nil {
		return nil, err
	}
	sources := map[string]string{"bin/sh": "/bin/sh", "bin/sleep": "/bin/sleep"}
	for _, program := range []string{"oomshim", "payload", "leak"} {
		sources["bin/"+program] = binDir + "/" + program
	}
	for _, match := range regexp.MustCompile(`/(\S+) \(0x`).FindAllStringSubmatch(string(libraries), -1) {
		sources[match[1]] = "/" + match[1]
	}
	files := map[string][]byte{"render": []byte(renderScript)}
	for name, source := range sources {
		files[name], err = os.ReadFile(source)
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}

func buildArchive(files map[string][]byte) ([]byte, error) {
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for name, content := range files {
		if err := writer.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(content))}); err != nil {
			return nil, err
		}
		if _, err := writer.Write(content); err != nil {
			return nil, err
		}
	}
	err := writer.Close()
	return archive.Bytes(), err
}
