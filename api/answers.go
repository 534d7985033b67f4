package api

// Answers are what someone in a hurry asks of a policy, in ordinary words. They are for people, and may be reworded.
type Answers struct {
	Serving Answer `json:"serving"`
	// Survives says whether it would go on serving after the loss of any one host.
	Survives Answer `json:"survives"`
	DataSafe Answer `json:"dataSafe"`
}

// Answer has no Text if the question does not arise.
type Answer struct {
	Text string `json:"text"`
	Tone Tone   `json:"tone"`
	// Reason is set if the status has none of its own for a doubtful answer.
	Reason *Reason `json:"reason,omitempty"`
}

// Tone says how good an answer is.
type Tone string

// The tones of an answer.
const (
	ToneGood Tone = "good"
	// ToneNeutral is for what is as its user chose, and for what Incumbent cannot vouch for.
	ToneNeutral  Tone = "neutral"
	ToneDoubtful Tone = "doubtful"
	ToneBad      Tone = "bad"
)
