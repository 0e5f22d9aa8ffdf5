apiVersion: towline.dev/v1
kind: Repository
metadata: {name: fleet}
spec:
  source:
    git:
      url: https://gitlab.example.com/platform/fleet.git
      branch: main
      path: addons
