// Command informer follows the ConfigMaps of one namespace with three kinds of shared informer, and
// prints a line for each event. It uses the kubeconfig in KUBECONFIG.
//
// Usage: informer NAMESPACE
package main

import (
	"fmt"
	"log"
	"os"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	typed "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
)

func printer(name string) cache.ResourceEventHandler {
	report := func(event string, object any) {
		if found, err := meta.Accessor(object); err == nil {
			fmt.Println(name, event, found.GetName(), found.GetLabels()["step"])
		} else {
			fmt.Println(name, "missed the event", event)
		}
	}
	return cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { report("added", object) },
		UpdateFunc: func(_, object any) { report("updated", object) },
		DeleteFunc: func(object any) { report("deleted", object) },
	}
}

func informers(config *rest.Config, namespace string) map[string]cache.SharedIndexInformer {
	resource := corev1.SchemeGroupVersion.WithResource("configmaps")
	protobuf := rest.CopyConfig(config)
	protobuf.ContentType = runtime.ContentTypeProtobuf
	source := cache.NewListWatchFromClient(
		typed.NewForConfigOrDie(protobuf).RESTClient(), resource.Resource, namespace, fields.Everything())
	return map[string]cache.SharedIndexInformer{
		"typed": cache.NewSharedIndexInformer(source, &corev1.ConfigMap{}, 0, nil),
		"dynamic": dynamicinformer.NewFilteredDynamicInformer(
			dynamic.NewForConfigOrDie(config), resource, namespace, 0, nil, nil).Informer(),
		"metadata": metadatainformer.NewFilteredMetadataInformer(
			metadata.NewForConfigOrDie(config), resource, namespace, 0, nil, nil).Informer(),
	}
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: informer NAMESPACE")
	}
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	if err != nil {
		log.Fatal(err)
	}
	never := make(chan struct{})
	for name, informer := range informers(config, os.Args[1]) {
		handler, err := informer.AddEventHandler(printer(name))
		if err != nil {
			log.Fatal(err)
		}
		go informer.Run(never)
		cache.WaitForCacheSync(never, handler.HasSynced)
	}
	fmt.Println("synced")
	<-never
}
