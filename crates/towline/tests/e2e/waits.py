"""Watches ConfigMaps with the Python client, as a controller would, until the one named `last`."""

import sys

from kubernetes import client, config, watch  # type: ignore[import-untyped]


def main(namespace: str) -> None:
    config.load_kube_config()
    listing = client.CoreV1Api().list_namespaced_config_map
    for event in watch.Watch().stream(listing, namespace=namespace, label_selector="watched"):
        name: str = event["object"].metadata.name
        print(event["type"], name, len(event["object"].data or {}), flush=True)
        if name == "last":
            return


if __name__ == "__main__":
    main(sys.argv[1])
