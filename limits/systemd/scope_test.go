package systemd

import "testing"

const (
	userSlice   = "/user.slice/user-1000.slice"
	userManager = userSlice + "/user@1000.service"
)

func TestParseUnit(t *testing.T) {
	for suffix, expected := range map[string]Unit{
		"":               {Name: "cron.service", Slice: "system.slice", Cgroup: "/system.slice/cron.service"},
		"/job_1/a.scope": {Name: "slurmstepd.scope", Slice: "system.slice", Cgroup: "/system.slice/slurmstepd.scope"},
		"/leaf":          {Name: "init.scope", Slice: "-.slice", Cgroup: "/init.scope"},
		"/escaped":       {Name: "cpu.service", Slice: "system.slice", Cgroup: "/system.slice/_cpu.service"},
		"/nested":        {Name: "a.service", Slice: "cpu-low.slice", Cgroup: "/_cpu.slice/cpu-low.slice/a.service"},
		"/nomad":         {Name: "1.a.scope", Slice: "share.slice", Cgroup: "/nomad.slice/share.slice/1.a.scope", IsForeign: true},
		"/login":         {Name: "session-3.scope", Slice: "user-1000.slice", Cgroup: userSlice + "/session-3.scope"},
		"/app":           {Name: "a.service", Slice: "app.slice", Cgroup: userManager + "/app.slice/a.service", Manager: "1000"},
		"/top":           {Name: "init.scope", Slice: "-.slice", Cgroup: userManager + "/init.scope", Manager: "1000"},
	} {
		for _, cgroup := range []string{expected.Cgroup, expected.Cgroup + suffix} {
			if actual, ok := parseUnit(cgroup); !ok || actual != expected {
				t.Errorf("%s: actual %+v, %t; expected %+v", cgroup, actual, ok, expected)
			}
		}
	}
	for _, cgroup := range []string{"", "/", "/system.slice", "/docker/a.service", "/system.slice/mine", userManager} {
		if actual, ok := parseUnit(cgroup); ok {
			t.Errorf("%q belongs to no unit, but parsed as %+v", cgroup, actual)
		}
	}
}

func TestOnlyASessionScopeIsALogin(t *testing.T) {
	for cgroup, expected := range map[string]bool{
		userSlice + "/session-3.scope":            true,
		"/system.slice/session-store.service":     false,
		userManager + "/app.slice/session-.scope": false,
	} {
		if u, _ := parseUnit(cgroup); u.IsLogin() != expected {
			t.Errorf("%s: IsLogin is %t", cgroup, !expected)
		}
	}
}

func TestOutermostExitedCgroup(t *testing.T) {
	for _, c := range []struct {
		cgroup   string
		manager  Manager
		expected string
	}{
		{"/system.slice/a.service", System, "/system.slice/a.service"},
		{userSlice + "/session-3.scope", System, userSlice + "/session-3.scope"},
		{userSlice + "/session-3.scope", "1000", userSlice + "/session-3.scope"},
		{userSlice + "/session-3.scope", "1001", userSlice},
		{userManager + "/app.slice/a.scope", "1000", userManager + "/app.slice/a.scope"},
		{userManager + "/app.slice/a.scope", "1001", userSlice},
	} {
		u, _ := parseUnit(c.cgroup)
		if actual := u.outermostExitedCgroupFor(c.manager); actual != c.expected {
			t.Errorf("%s, manager %q: actual %s, expected %s", c.cgroup, c.manager, actual, c.expected)
		}
	}
}
