# The MongoDB community operator. From its API types and controller.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # The phase is Failed after any error, such as a Secret that is not there yet.
  - group: mongodbcommunity.mongodb.com
    kind: MongoDBCommunity
    failed: status.phase == 'Failed' && status.message.startsWith('error validating new Spec')
    ready: >-
      status.phase == 'Running'
      && (!has(spec.members) || status.?currentMongoDBMembers.orValue(0) == spec.members)
      && (status.?version.orValue('') == '' || !has(spec.version) || status.version == spec.version)
    reason: >-
      status.phase + (has(status.message) ? ': ' + status.message : '')
