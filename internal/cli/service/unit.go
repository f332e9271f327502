package service

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"time"

	system "github.com/kardianos/service"
)

// settleTime is how long a new service is watched. It is shorter than the pause before a restart.
const settleTime = 3 * time.Second

// The library's own templates would kill a worker that drains, and systemd's would wait two minutes to restart one.
const (
	systemdTemplate = `[Unit]
Description={{Description}}
Wants=network-online.target
After=network-online.target%s

[Service]
Type=exec
User={{UserName}}
# The service may not load NVIDIA's modules or make their device files.
ExecStartPre=-+/usr/bin/nvidia-modprobe -c 0 -u
ExecStart={{range Arguments}}{{.}}{{end}}
Restart=on-failure
RestartSec=5s
# SIGTERM goes to the program alone, which needs its children while it drains.
KillMode=mixed
TimeoutStopSec=%d
NoNewPrivileges=yes
ProtectSystem=full

[Install]
WantedBy=multi-user.target
`
	launchdTemplate = `<?xml version="1.0" encoding="UTF-8"?>
<plist version="1.0">
<dict>
	<key>Label</key><string>{{Name | html}}</string>
	<key>UserName</key><string>{{UserName | html}}</string>
	<key>ProgramArguments</key>
	<array><string>{{Path | html}}</string>{{range Arguments}}<string>{{. | html}}</string>{{end}}</array>
	<key>StandardErrorPath</key><string>{{Description | html}}</string>
	<key>RunAtLoad</key><true/>
	<key>KeepAlive</key><dict><key>SuccessfulExit</key><false/></dict>
	<key>ExitTimeOut</key><integer>%d</integer>
	<key>ProcessType</key><string>Interactive</string>
</dict>
</plist>
`
)

// unit is what the system knows of a service.
type unit struct {
	name, account string
	// file holds the saved command.
	file        string
	stopTimeout time.Duration
}

func (u unit) logFile() string { return strings.TrimSuffix(u.file, ".json") + ".log" }

// log tells the user where the service's output is.
func (u unit) log() string {
	if runtime.GOOS == "linux" {
		return "journalctl -u " + u.name
	}
	return u.logFile()
}

func (u unit) config(program string) *system.Config {
	seconds := int(u.stopTimeout.Seconds())
	c := &system.Config{
		Name: u.name, Description: strings.ReplaceAll(u.name, "-", " "), UserName: u.account,
		Executable: program, Arguments: []string{"service", "run", u.file},
	}
	switch runtime.GOOS {
	case "linux":
		after := ""
		if u.name == serverName {
			after = " " + workerName + ".service"
		}
		c.Arguments = []string{systemdCommand(program, u.file)}
		c.Option = system.KeyValue{"SystemdScript": fmt.Sprintf(systemdTemplate, after, seconds)}
	case "darwin":
		c.Description = u.logFile() // launchd has no description, and the template no other free field
		c.Option = system.KeyValue{"LaunchdConfig": fmt.Sprintf(launchdTemplate, seconds)}
	case "windows":
		c.Option = system.KeyValue{"OnFailure": "restart", "OnFailureDelayDuration": "5s"}
	}
	return c
}

// systemdCommand escapes what the library does not: % starts a specifier, and $ in an argument a variable.
func systemdCommand(program, file string) string {
	line := strconv.Quote(program) + " service run " + strconv.Quote(strings.ReplaceAll(file, "$", "$$"))
	return strings.ReplaceAll(line, "%", "%%")
}

// checkSystem refuses the other managers that the library knows, since their scripts would run weft as root.
func checkSystem() error {
	switch system.Platform() {
	case "linux-systemd", "darwin-launchd", "windows-service":
		return nil
	}
	return errors.New("this machine does not run systemd, launchd or Windows: start the program from your own service manager")
}

func lookUp(name string) (system.Service, error) { return system.New(nil, &system.Config{Name: name}) }

func installed(name string) bool {
	if runtime.GOOS == "linux" { // only root can ask a systemd that has no D-Bus
		_, err := os.Stat("/etc/systemd/system/" + name + ".service")
		return err == nil
	}
	s, err := lookUp(name)
	if err != nil {
		return false
	}
	_, err = s.Status()
	return !errors.Is(err, system.ErrNotInstalled)
}

func running(s system.Service, name string) bool {
	if runtime.GOOS == "linux" { // the library counts a service that waits to be restarted as running
		return exec.Command("systemctl", "is-active", name+".service").Run() == nil
	}
	status, _ := s.Status() // unknown if it fails
	return status == system.StatusRunning
}

// register installs and starts a service, and removes it again unless it keeps running.
func register(u unit) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	s, err := system.New(nil, u.config(program))
	if err != nil {
		return err
	}
	if err := s.Install(); err != nil {
		return fmt.Errorf("installing %s: %w", u.name, err)
	}
	if err = grant(u, program); err == nil {
		err = restartServerAfter(u.name)
	}
	if err == nil {
		err = s.Start()
	}
	if err == nil {
		if time.Sleep(settleTime); running(s, u.name) {
			return nil
		}
		err = errors.New("it stopped at once")
	}
	return errors.Join(fmt.Errorf("%s did not start, and is not installed: %w: see %s", u.name, err, u.log()), unregister(u.name))
}

func unregister(name string) error {
	s, err := lookUp(name)
	if err != nil {
		return err
	}
	if err := s.Stop(); err != nil && running(s, name) {
		return fmt.Errorf("stopping %s: %w", name, err)
	}
	if err := s.Uninstall(); err != nil {
		return fmt.Errorf("removing %s: %w", name, err)
	}
	return restartServerAfter(name)
}

// restartServerAfter a change to the worker's service, since the server runs a worker only where there is none.
func restartServerAfter(changed string) error {
	server, err := lookUp(serverName)
	if err != nil || changed != workerName || !running(server, serverName) {
		return err
	}
	return server.Restart()
}
