package sandbox

import (
	"errors"
	"os/exec"
)

// ErrNoChromium means that the tests of the console cannot use a browser.
var ErrNoChromium = errors.New("there is no chromium, chromium-browser or google-chrome on PATH: install one, as with `apt-get install chromium`")

// FindChromium returns the path of the machine's own Chromium. The sandbox does not install one, since it needs system libraries.
func FindChromium() (string, error) {
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", ErrNoChromium
}
