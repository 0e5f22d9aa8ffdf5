# A team's cluster, as pods in the enrolled cluster "big". See docs/guides/planes.md.
apiVersion: towline.dev/v1
kind: Plane
metadata:
  name: team
  labels: {env: test}
spec:
  version: "1.34.3"
  hosted: {cluster: big, loadBalancer: true} # without this, it runs on the hub's machine
  domain: team.internal
  hibernation:
    idle: 2h
    schedules:
      - {sleep: "0 20 * * *", wake: "0 7 * * 1-5", timeZone: Europe/Berlin}
  backup: {schedule: "0 19 * * *", timeZone: Europe/Berlin, keep: 30}
