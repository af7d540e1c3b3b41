package control

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/status"
)

type fakeHandler struct {
	id            string
	stopRequested chan struct{}
	update        func(limits.Changes, bool) error
}

func (h *fakeHandler) ReadStatus() status.Status {
	return status.Status{Version: status.Version, ID: h.id, State: status.Running}
}
func (h *fakeHandler) RequestStop() { close(h.stopRequested) }
func (h *fakeHandler) UpdateLimits(changes limits.Changes, force bool) error {
	return h.update(changes, force)
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func assertErrorContains(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("error %v, expected one that contains %q", err, part)
		}
	}
}

// isolateRegistry returns the socket directory's path, which is too long for a socket address.
func isolateRegistry(t *testing.T) string {
	t.Helper()
	base := filepath.Join(t.TempDir(), strings.Repeat("d", 120))
	requireNoError(t, os.Mkdir(base, 0o755))
	t.Setenv(RuntimeDirectoryVariable, base)
	return joinDirectoryPath(base, os.Geteuid())
}

func startServer(t *testing.T, id, statusPath string) *fakeHandler {
	t.Helper()
	handler := &fakeHandler{id: id}
	server, err := Listen(id, statusPath, handler)
	requireNoError(t, err)
	t.Cleanup(server.Close)
	return handler
}

// createUnservedSocket returns a listening socket on which nothing accepts.
func createUnservedSocket(t *testing.T, id string) int {
	t.Helper()
	directoryFD, err := createDirectory(os.Getenv(RuntimeDirectoryVariable))
	requireNoError(t, err)
	defer unix.Close(directoryFD)
	fd, err := createListener(directoryFD, newSocketName(id, "").String())
	requireNoError(t, err)
	return fd
}

func readRegistry(t *testing.T) *Registry {
	t.Helper()
	registry, err := ReadRegistry(false)
	requireNoError(t, err)
	return registry
}

func findByID(t *testing.T, id string) Task {
	t.Helper()
	task, err := readRegistry(t).FindByID(id)
	requireNoError(t, err)
	return task
}

func TestFindByIDRequiresExactlyOneTask(t *testing.T) {
	isolateRegistry(t)
	_, err := readRegistry(t).FindByID("a")
	assertErrorContains(t, err, "no running task has this id; running tasks: none")

	const hostileID = "../\x1b[2J\n"
	startServer(t, hostileID, "")
	startServer(t, "twin", "/first.json")
	startServer(t, "twin", "/second.json")
	if task := findByID(t, hostileID); task.Status.ID != hostileID || task.ShimPID != os.Getpid() || task.UID != os.Geteuid() {
		t.Errorf("task %+v", task)
	}
	_, err = readRegistry(t).FindByID("twin")
	assertErrorContains(t, err, "2 running tasks", "/first.json", "/second.json")
	_, err = readRegistry(t).FindByID("other")
	assertErrorContains(t, err, "no running task", `"twin"`, `"../\x1b[2J\n"`)
}

func TestFindByStatusPathAcceptsAnyPathToTheFile(t *testing.T) {
	isolateRegistry(t)
	first, second := t.TempDir(), t.TempDir()
	const name = "\xff.json"
	startServer(t, "first", filepath.Join(first, name))
	startServer(t, "second", filepath.Join(second, name))
	t.Chdir(first)
	requireNoError(t, os.Symlink(second, "link"))
	for path, expectedID := range map[string]string{name: "first", "link/" + name: "second"} {
		task, err := readRegistry(t).FindByStatusPath(path)
		if err != nil || task.Status.ID != expectedID || filepath.Base(task.StatusPath) != name {
			t.Errorf("FindByStatusPath(%q) = %+v, %v", path, task, err)
		}
	}
	startServer(t, "without a status", "")
	if _, err := readRegistry(t).FindByStatusPath("missing/" + name); !errors.Is(err, ErrNotFound) {
		t.Errorf("error %v, expected ErrNotFound", err)
	}
}

func TestListRemovesTheSocketOfADeadShim(t *testing.T) {
	directory := isolateRegistry(t)
	unix.Close(createUnservedSocket(t, "dead"))
	tasks, errs := readRegistry(t).List()
	remaining, _ := os.ReadDir(directory)
	if len(tasks)+len(errs)+len(remaining) > 0 {
		t.Errorf("tasks %v, errors %v, remaining files %v", tasks, errs, remaining)
	}
}

func TestListReportsUnresponsiveShimsAndKeepsTheRest(t *testing.T) {
	isolateRegistry(t)
	defer unix.Close(createUnservedSocket(t, "stopped"))
	startServer(t, "healthy", "")
	tasks, errs := readRegistry(t).List()
	if len(tasks) != 1 || len(errs) != 1 {
		t.Fatalf("tasks %v, errors %v; expected one of each", tasks, errs)
	}
	assertErrorContains(t, errs[0], "did not respond within 1s")
	findByID(t, "healthy")
}

func TestStopReturnsOnlyAfterClose(t *testing.T) {
	directory := isolateRegistry(t)
	handler := &fakeHandler{id: "a", stopRequested: make(chan struct{})}
	server, err := Listen("a", "", handler)
	requireNoError(t, err)
	task, result := findByID(t, "a"), make(chan error)
	go func() { result <- task.Stop() }()
	<-handler.stopRequested
	select {
	case err := <-result:
		t.Fatalf("Stop returned %v while the task was running", err)
	case <-time.After(ResponseTimeout + heartbeatInterval):
	}
	server.Close()
	requireNoError(t, <-result)
	requireNoError(t, task.Stop()) // it has already finished
	if remaining, _ := os.ReadDir(directory); len(remaining) > 0 {
		t.Errorf("Close left %v", remaining)
	}
}

func TestUpdateCarriesChangesAndResult(t *testing.T) {
	isolateRegistry(t)
	handler := startServer(t, "a", "")
	expected := limits.Changes{Memory: new(limits.Unlimited), Swap: new(limits.Size(0)), TermAt: &limits.TermAt{Fraction: 0.8}, CPUs: new(0.0)}
	results := make(chan error, 1)
	handler.update = func(actual limits.Changes, force bool) error {
		if !reflect.DeepEqual(actual, expected) || !force {
			t.Errorf("changes %+v, force %t", actual, force)
		}
		return <-results
	}
	task := findByID(t, "a")
	results <- nil
	requireNoError(t, task.UpdateLimits(expected, true))
	results <- errors.New("does not fit")
	assertErrorContains(t, task.UpdateLimits(expected, true), "does not fit")
}

func TestDirectoryThatOthersCanAccessIsNeverUsed(t *testing.T) {
	for name, corrupt := range map[string]func(directory string) error{
		"group-writable": func(directory string) error { return os.Chmod(directory, 0o770) },
		"symbolic link": func(directory string) error {
			return errors.Join(os.Rename(directory, directory+".real"), os.Symlink(directory+".real", directory))
		},
	} {
		t.Run(name, func(t *testing.T) {
			directory := isolateRegistry(t)
			startServer(t, "planted", "")
			requireNoError(t, corrupt(directory))
			if tasks, errs := readRegistry(t).List(); len(tasks)+len(errs) > 0 {
				t.Errorf("tasks %v, errors %v", tasks, errs)
			}
			_, err := Listen("a", "", &fakeHandler{})
			assertErrorContains(t, err, directory)
		})
	}
	_, err := directory{t.TempDir(), os.Geteuid() + 1}.open()
	assertErrorContains(t, err, "expected owner")
}

func TestClientDoesNotFollowALinkToAnotherSocket(t *testing.T) {
	directory := isolateRegistry(t)
	startServer(t, "real", "")
	requireNoError(t, os.Symlink(findByID(t, "real").socket.name.String(), filepath.Join(directory, newSocketName("link", "").String())))
	if _, err := readRegistry(t).FindByID("link"); !errors.Is(err, ErrDenied) {
		t.Errorf("error %v, expected ErrDenied", err)
	}
}

func TestAuthorizePeer(t *testing.T) {
	child := exec.Command("sleep", "60")
	requireNoError(t, child.Start())
	childPID, uid := int32(child.Process.Pid), uint32(os.Geteuid())
	for _, test := range []struct {
		name     string
		peer     unix.Ucred
		accepted bool
	}{
		{"same user", unix.Ucred{Pid: int32(os.Getppid()), Uid: uid}, true},
		{"root", unix.Ucred{Pid: int32(os.Getppid())}, true},
		{"outer PID namespace", unix.Ucred{Uid: uid}, true},
		{"other user", unix.Ucred{Pid: int32(os.Getppid()), Uid: uid + 1}, false},
		{"inside the task", unix.Ucred{Pid: childPID, Uid: uid}, false},
		{"root inside the task", unix.Ucred{Pid: childPID}, false},
	} {
		if err := authorizePeer(&test.peer); (err == nil) != test.accepted {
			t.Errorf("%s: error %v", test.name, err)
		}
	}
	requireNoError(t, child.Process.Kill())
	_ = child.Wait() // it reports the signal
	assertErrorContains(t, authorizePeer(&unix.Ucred{Pid: childPID, Uid: uid}), "cannot be verified")
}
