version: "2"
run:
  build-tags: [lab]
linters:
  default: standard
  enable: [depguard, errorlint, misspell, unconvert, nolintlint, copyloopvar, intrange, usestdlibvars]
  settings:
    misspell:
      ignore-rules: [mosquitto]
    depguard:
      rules:
        ground:
          files: ["**/message/*.go", "**/codec/*.go", "**/codec/lines/*.go", "!$test"]
          deny: [{pkg: github.com/crossmq/crossmq, desc: message and codec import nothing of ours}]
        copybook:
          list-mode: lax
          files: ["**/codec/copybook/**", "!$test"]
          allow: [github.com/crossmq/crossmq/codec]
          deny: [{pkg: github.com/crossmq/crossmq, desc: copybook imports only codec}]
        internal:
          list-mode: lax
          files: ["**/internal/**", "!**/conformance/**", "!$test"]
          allow: [github.com/crossmq/crossmq/message, github.com/crossmq/crossmq/internal]
          deny: [{pkg: github.com/crossmq/crossmq, desc: internal imports only message}]
        rfh2:
          list-mode: lax
          files: ["**/rfh2/**", "!$test"]
          allow: [github.com/crossmq/crossmq/codec]
          deny: [{pkg: github.com/crossmq/crossmq, desc: rfh2 imports only codec}]
        mapping:
          list-mode: lax
          files: ["**/mapping/**", "!$test"]
          allow:
            - github.com/crossmq/crossmq/message
            - github.com/crossmq/crossmq/rfh2
            - github.com/crossmq/crossmq/codec
            - github.com/crossmq/crossmq/mapping
          deny: [{pkg: github.com/crossmq/crossmq, desc: mappings are pure functions}]
        bridge:
          list-mode: lax
          files: ["**/bridge/**", "!$test"]
          allow:
            - github.com/crossmq/crossmq/bridge
            - github.com/crossmq/crossmq/message
            - github.com/crossmq/crossmq/codec
            - github.com/crossmq/crossmq/internal
          deny: [{pkg: github.com/crossmq/crossmq, desc: the engine knows no protocol}]
        client:
          list-mode: lax
          files: ["**/cmq/*.go", "**/cmq/wire/*.go", "!$test"]
          allow:
            - github.com/crossmq/crossmq/message
            - github.com/crossmq/crossmq/internal
            - github.com/crossmq/crossmq/mapping
            - github.com/crossmq/crossmq/cmq/wire
          deny: [{pkg: github.com/crossmq/crossmq, desc: a client links no engine}]
        sdk:
          list-mode: lax
          files: ["**/exits/*.go", "**/exits/exitstest/*.go", "**/exits/scaffold/*.go", "!$test"]
          allow:
            - github.com/crossmq/crossmq/message
            - github.com/crossmq/crossmq/exits
          deny: [{pkg: github.com/crossmq/crossmq, desc: an exit links no engine}]
        exit-host:
          list-mode: lax
          files: ["**/exits/host/*.go", "!$test"]
          allow:
            - github.com/crossmq/crossmq/message
            - github.com/crossmq/crossmq/internal
            - github.com/crossmq/crossmq/bridge
            - github.com/crossmq/crossmq/exits
          deny: [{pkg: github.com/crossmq/crossmq, desc: exits know no protocol}]
        adapters:
          files: ["**/adapters/**", "!$test"]
          deny:
            - {pkg: github.com/crossmq/crossmq/adapters, desc: no adapter imports another}
            - {pkg: github.com/crossmq/crossmq/config, desc: config wires adapters}
            - {pkg: github.com/crossmq/crossmq/admin, desc: admin looks at adapters}
            - {pkg: github.com/crossmq/crossmq/inspect, desc: adapters show nothing}
        inspect:
          files: ["**/inspect/*.go", "!$test"]
          deny:
            - {pkg: github.com/crossmq/crossmq/adapters, desc: inspect connects to nothing}
            - {pkg: github.com/crossmq/crossmq/admin, desc: admin uses inspect}
            - {pkg: github.com/crossmq/crossmq/config, desc: config comes last}
        admin:
          files: ["**/admin/**", "!$test"]
          deny:
            - {pkg: github.com/crossmq/crossmq/config, desc: config wires admin}
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
