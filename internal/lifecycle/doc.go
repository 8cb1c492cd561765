// Package lifecycle installs, changes, removes and reads instances. An instance is a Helm release that
// kdumgr has a record of. Each verb has a file that shows its whole sequence; install.go is the one to
// read first.
//
// A change has two halves. The first runs within the caller's RPC: it resolves the request, which checks
// it and downloads its chart and values, and has it accepted as an operation. The second half is the
// operation's handler, which works from the operation's stored record alone.
//
// The handler notes its progress in the record's journal, and saves it at checkpoints; the table in
// deploy.go shows where. If the server dies, the operation's lease lapses. The next server to claim it,
// which may be the same one after a restart, calls the same handler with the saved journal. That handler
// skips the phases before the last checkpoint, and repeats the rest, so every step must be safe to repeat.
// The claim is made in operation/lease.go, by claimExpired.
//
// Only this package reads or writes the journal (journal.go), except for three fields that package
// operation keeps there: deadline, deaths and awaits_turn. The connector gets a Spec that is built from the
// journal, and returns a Result that is copied into it.
package lifecycle
