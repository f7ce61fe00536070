# docs/installing.md says how to make a release.
version: 2
project_name: crossmq

builds:
  - main: ./cmd/crossmq
    env: [CGO_ENABLED=0]
    # `crossmq version` shows the tag that -buildvcs records.
    flags: [-trimpath, -buildvcs=true]
    tags: [grpcnotrace]
    ldflags: [-s -w]
    mod_timestamp: "{{ .CommitTimestamp }}"
    goos: [linux, darwin, windows]
    goarch: [amd64, arm64]

archives:
  - formats: [tar.gz]
    format_overrides:
      - {goos: windows, formats: [zip]}
    wrap_in_directory: true
    files: [LICENSE, NOTICE, README.md, CHANGELOG.md, docs, deploy]

nfpms:
  - formats: [deb]
    file_name_template: "{{ .ConventionalFileName }}"
    maintainer: crossmq maintainers
    section: net
    license: Apache-2.0
    description: |-
      message bridge for AMQP 1.0, MQTT and Kafka
      Moves messages between brokers and applications with every JMS header and
      IBM MQ descriptor field intact.
    dependencies: [init-system-helpers]
    recommends: [ca-certificates]
    deb:
      predepends: [passwd]
    scripts:
      preinstall: deploy/debian/preinst
      postinstall: deploy/debian/postinst
      preremove: deploy/debian/prerm
      postremove: deploy/debian/postrm
    contents:
      - dst: /etc/crossmq
        type: dir
        file_info: {mode: 0750, owner: root, group: crossmq}
      - src: deploy/debian/crossmq.yaml
        dst: /etc/crossmq/crossmq.yaml
        type: config
        file_info: {mode: 0640, owner: root, group: crossmq}
      - {src: deploy/debian/crossmq.service, dst: /lib/systemd/system/crossmq.service, file_info: {mode: 0644}}
      - {src: LICENSE, dst: /usr/share/doc/crossmq/copyright, file_info: {mode: 0644}}
      - {src: NOTICE, dst: /usr/share/doc/crossmq/NOTICE, file_info: {mode: 0644}}
      - {src: docs/*, dst: /usr/share/doc/crossmq/, file_info: {mode: 0644}}

checksum:
  name_template: checksums.txt

# CHANGELOG.md is written by hand, and the files in dist/ are published by hand.
changelog:
  disable: true
release:
  disable: true
