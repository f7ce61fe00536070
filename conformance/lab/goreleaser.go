package lab

import (
	"context"
	"os/exec"
	"path/filepath"
)

// Goreleaser installs goreleaser if the cache lacks it, and returns the program's path.
func Goreleaser(ctx context.Context) (string, error) {
	const pinned = "goreleaser=2.11.2"
	dir, err := cached("conda", []string{pinned}, func(dir string) error {
		return run(exec.CommandContext(ctx, "micromamba", "create", "--yes", "--quiet", "--prefix", dir, "--override-channels", "--channel", "conda-forge", pinned))
	})
	return filepath.Join(dir, "bin", "goreleaser"), err
}

// KubernetesValidate does the same for kubernetes-validate, which holds Kubernetes' own schemas.
func KubernetesValidate(ctx context.Context) (string, error) {
	const pinned = "kubernetes-validate==1.37.0"
	dir, err := cached("python", []string{pinned}, func(dir string) error {
		if err := run(exec.CommandContext(ctx, "python3", "-m", "venv", dir)); err != nil {
			return err
		}
		return run(exec.CommandContext(ctx, filepath.Join(dir, "bin", "pip"), "install", "--quiet", pinned))
	})
	return filepath.Join(dir, "bin", "kubernetes-validate"), err
}
