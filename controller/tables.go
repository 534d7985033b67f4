package controller

import "github.com/incumbent-ha/incumbent/controller/records"

// The tables, each with its key and its value.
const (
	tableMeta       records.Table = "meta"       // see below
	tablePlan       records.Table = "plan"       // the planner's own
	tableManifests  records.Table = "manifests"  // policy: cluster.Signed
	tableSecrets    records.Table = "secrets"    // name: secretRecord
	tableValues     records.Table = "values"     // valueKey: cluster.SecretValue
	tableJoinTokens records.Table = "joinTokens" // hash: joinRecord
	tableAPITokens  records.Table = "apiTokens"  // name: cluster.APIToken, with no Name
	tableRemoved    records.Table = "removed"    // removedKey: the node's name
	tableEvents     records.Table = "events"     // eventKey: api.Event
	tableCallers    records.Table = "callers"    // id of an unfinished operation: who started it
	tableTakeovers  records.Table = "takeovers"  // takeover id: event id
	tableConfigs    records.Table = "configs"    // configKey: configRecord
	tableHistory    records.Table = "history"    // policy: history.Log
	tableVersions   records.Table = "versions"   // versionKey: history.Content, with no secret's value
	// The answers to the latest changes.
	tableAnswers     records.Table = "answers"     // hash of a call's key: answerRecord
	tableAnswerTurns records.Table = "answerTurns" // number: answerTurn
)

// The keys of tableMeta.
const (
	keySigner      = "signer"      // cluster.Signer
	keyRoster      = "roster"      // cluster.Signed
	keyAuthority   = "authority"   // authority
	keyLastEvent   = "lastEvent"   // the highest event id so far
	keyEventCount  = "eventCount"  // how many events are kept
	keyDelivered   = "delivered"   // keyPosted, as an earlier release reads and writes it
	keyRotation    = "rotation"    // the first roster revision under the current key
	keyRestored    = "restored"    // true once the records have been through a backup
	keySecretFloor = "secretFloor" // new secret versions are above it
	keyRoll        = "roll"        // the latest roll.Roll
	keyEncrypting  = "encrypting"  // absent while a roll may put a node on a release that cannot decrypt settings
	keyLastAnswer  = "lastAnswer"  // the highest number in tableAnswerTurns so far
	keyGrows       = "grows"       // true in a cluster whose plain joins add controllers
	keyLeader      = "leader"      // the name of the last controller that led
	keyRotationDue = "rotationDue" // true from a rebuild until the signing key has been replaced

	keySettings       = "settings"       // clusterSettings
	keyWebhook        = "webhook/0"      // post.Target as bytes, in the form that records.EraseReplaced finds
	keyPosted         = "posted"         // the last event id that the webhook is done with
	keyWebhookOutcome = "webhookOutcome" // postOutcome
)

func number(tx *records.Tx, key string) (n uint64) {
	tx.Get(tableMeta, key, &n)
	return n
}
