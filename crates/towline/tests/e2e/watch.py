"""Watches ConfigMaps with the Python client, and prints what its user's code would see."""

import sys

from kubernetes import client, config, watch  # type: ignore[import-untyped]


def main(namespace: str) -> None:
    config.load_kube_config()
    api = client.CoreV1Api()
    version: str = api.list_namespaced_config_map(namespace).metadata.resource_version
    asked = {"namespace": namespace, "label_selector": "watched", "resource_version": version}

    quiet = list(watch.Watch().stream(api.list_namespaced_config_map, timeout_seconds=1, **asked))
    print("a quiet watch gave", quiet, flush=True)

    for event in watch.Watch().stream(api.list_namespaced_config_map, **asked):
        print(event["type"], event["object"].metadata.name, event["object"].data, flush=True)
        if event["type"] == "DELETED":
            return


if __name__ == "__main__":
    main(sys.argv[1])
