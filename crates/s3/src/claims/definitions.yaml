# The two kinds of objectbucket.io, with the fields that NooBaa's and Rook's users write.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: objectbucketclaims.objectbucket.io
spec:
  group: objectbucket.io
  scope: Namespaced
  names:
    kind: ObjectBucketClaim
    listKind: ObjectBucketClaimList
    plural: objectbucketclaims
    singular: objectbucketclaim
    shortNames: [obc, obcs]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Storage-Class, type: string, jsonPath: .spec.storageClassName}
        - {name: Bucket, type: string, jsonPath: .spec.bucketName}
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          description: Asks for a bucket. A ConfigMap and a Secret of the same name then say how to reach it.
          properties:
            spec:
              type: object
              required: [storageClassName]
              properties:
                storageClassName: {type: string, description: The StorageClass whose provisioner makes the bucket.}
                bucketName: {type: string, description: The exact name of the new bucket.}
                generateBucketName: {type: string, description: The start of a generated name for the new bucket.}
                objectBucketName: {type: string, description: The ObjectBucket that the claim is bound to.}
                additionalConfig:
                  type: object
                  description: The settings maxSize, maxObjects and bucketclass.
                  additionalProperties: {type: string}
            status:
              type: object
              properties:
                phase: {type: string, enum: [Pending, Bound, Released, Failed]}
                message: {type: string, description: What is wrong with the claim.}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: objectbuckets.objectbucket.io
spec:
  group: objectbucket.io
  scope: Cluster
  names:
    kind: ObjectBucket
    listKind: ObjectBucketList
    plural: objectbuckets
    singular: objectbucket
    shortNames: [ob, obs]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Storage-Class, type: string, jsonPath: .spec.storageClassName}
        - {name: Claim-Namespace, type: string, jsonPath: .spec.claimRef.namespace}
        - {name: Claim-Name, type: string, jsonPath: .spec.claimRef.name}
        - {name: Reclaim-Policy, type: string, jsonPath: .spec.reclaimPolicy}
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          description: Records which bucket a claim is bound to, and what becomes of it when the claim is deleted.
          properties:
            spec:
              type: object
              properties:
                storageClassName: {type: string}
                reclaimPolicy: {type: string, enum: [Delete, Retain]}
                claimRef: {type: object, x-kubernetes-preserve-unknown-fields: true}
                additionalState: {type: object, additionalProperties: {type: string}}
                authentication: {type: object, x-kubernetes-preserve-unknown-fields: true}
                endpoint:
                  type: object
                  properties:
                    bucketHost: {type: string}
                    bucketPort: {type: integer}
                    bucketName: {type: string}
                    region: {type: string}
                    subRegion: {type: string}
                    additionalConfig: {type: object, additionalProperties: {type: string}}
            status:
              type: object
              properties:
                phase: {type: string, enum: [Bound, Released, Failed]}
