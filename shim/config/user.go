package config

import (
	"fmt"
	"math"
	"os"
	"os/user"
	"strconv"
	"strings"
	"syscall"
)

// User is the identity of the payload and the hook.
type User struct {
	UID, GID uint32
	Groups   []uint32
	Env      []string // HOME, USER and LOGNAME
}

// Credential returns the credential for a child process, or nil if it keeps the shim's.
func (u *User) Credential() *syscall.Credential {
	if u == nil || os.Geteuid() != 0 {
		return nil
	}
	return &syscall.Credential{Uid: u.UID, Gid: u.GID, Groups: u.Groups}
}

// lookUpUser resolves USER or USER:GROUP. A numeric id needs no entry in /etc/passwd or /etc/group.
func lookUpUser(text string) (*User, error) {
	name, group, _ := strings.Cut(text, ":")
	lookUp := user.Lookup
	if parseID(name) != invalidID {
		lookUp = user.LookupId
	}
	var groupIDs []string
	account, err := lookUp(name)
	if err != nil {
		account = &user.User{Uid: name, Gid: name, Username: name, HomeDir: "/"}
	} else if group == "" {
		groupIDs, _ = account.GroupIds() // fails without /etc/group, and then there are none
	}
	u := &User{UID: parseID(account.Uid), GID: parseID(account.Gid), Env: []string{"HOME=" + account.HomeDir, "USER=" + account.Username, "LOGNAME=" + account.Username}}
	for _, id := range groupIDs {
		u.Groups = append(u.Groups, parseID(id))
	}
	if group != "" {
		u.GID = lookUpGroup(group)
	}
	switch {
	case u.UID == invalidID:
		return nil, fmt.Errorf("--user %.80q: no such user in /etc/passwd; for a user from a directory service, give UID:GID", text)
	case u.GID == invalidID:
		return nil, fmt.Errorf("--user %.80q: no group %.80q in /etc/group; give its GID", text, group)
	case os.Geteuid() != 0 && (int(u.UID) != os.Geteuid() || int(u.GID) != os.Getegid()):
		return nil, fmt.Errorf("--user %.80q: only root can run a task as another user; use sudo, or omit --user", text)
	}
	return u, nil
}

func lookUpGroup(name string) uint32 {
	if group, err := user.LookupGroup(name); err == nil && parseID(name) == invalidID {
		return parseID(group.Gid)
	}
	return parseID(name)
}

// invalidID is the value that setresuid(2) interprets as "unchanged".
const invalidID = math.MaxUint32

func parseID(text string) uint32 {
	if id, err := strconv.ParseUint(text, 10, 32); err == nil {
		return uint32(id)
	}
	return invalidID
}
