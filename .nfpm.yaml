# The .deb. "make dist" stages the files and sets the variables.
name: oomshim
arch: ${ARCH}
version: ${VERSION}
section: admin
priority: optional
maintainer: The oomshim project
description: |-
  Run a task under a memory limit, with SIGTERM before SIGKILL
  oomshim signals a task shortly before its cgroup memory limit, leaves it time
  to clean up, and records its result in a JSON status file.
contents:
  - {src: "${TREE}/bin/oomshim", dst: /usr/bin/oomshim, expand: true}
  - {src: "${TREE}/bin/oomshim-mesos-executor", dst: /usr/bin/oomshim-mesos-executor, expand: true}
  - {src: "${TREE}/share/man/man1/*", dst: /usr/share/man/man1/, expand: true}
  - {src: "${TREE}/share/man/man5/*", dst: /usr/share/man/man5/, expand: true}
  - {src: "${TREE}/share/doc/oomshim", dst: /usr/share/doc/oomshim, type: tree, expand: true}
  - {src: "${TREE}/share/bash-completion/completions/oomshim", dst: /usr/share/bash-completion/completions/oomshim, expand: true}
  - {src: "${TREE}/share/fish/vendor_completions.d/oomshim.fish", dst: /usr/share/fish/vendor_completions.d/oomshim.fish, expand: true}
  # Debian's zsh does not look in site-functions under /usr.
  - {src: "${TREE}/share/zsh/site-functions/_oomshim", dst: /usr/share/zsh/vendor-completions/_oomshim, expand: true}
