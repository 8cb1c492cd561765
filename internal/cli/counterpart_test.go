package cli

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func allRPCs() []string {
	var names []string
	protoregistry.GlobalFiles.RangeFilesByPackage("kdumgr.v1", func(file protoreflect.FileDescriptor) bool {
		for i := range file.Services().Len() {
			methods := file.Services().Get(i).Methods()
			for j := range methods.Len() {
				names = append(names, string(methods.Get(j).Name()))
			}
		}
		return true
	})
	return names
}

func TestEveryRPCHasACommandThatMakesIt(t *testing.T) {
	f := newFixture(t)
	f.write(map[string]string{"FILE": "name: lab", "CHART": "gzip"})
	everything := target{cluster: "edge1", namespace: "core", instance: "north", operation: "op1", fleet: "upf", revision: "1"}
	for _, name := range allRPCs() {
		require.Contains(t, commandForRPC, name)
		line := strings.NewReplacer("[CHART]", "", "COUNT", "1").Replace(everything.fill(commandForRPC[name]))
		before := len(f.sent(name))
		_, _, err := f.run(line)
		require.Greater(t, len(f.sent(name)), before, "`kdumgr %s` does not call %s: %v", line, name, err)
	}
}

func TestEveryOptionHasAFlag(t *testing.T) {
	upgrade, _, err := newRoot().Find([]string{"upgrade"})
	require.NoError(t, err)
	for _, message := range []protoreflect.ProtoMessage{&kdumgrv1.Options{}, &kdumgrv1.Credentials{}} {
		fields := message.ProtoReflect().Descriptor().Fields()
		for i := range fields.Len() {
			field := string(fields.Get(i).Name())
			if field == "crds" {
				field = upgradeCRDsPhrase
			}
			assert.NotNil(t, upgrade.Flags().Lookup(flagForField(field).name), field)
		}
	}
}

// serverMessage is a string literal in the server's code. Its reason is known if the literal is an argument beside a kdu.Reason.
type serverMessage struct{ position, text, reason string }

func serverMessages(t *testing.T) []serverMessage {
	t.Helper()
	var messages []serverMessage
	err := filepath.WalkDir("..", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && slices.Contains([]string{"cli", "helmcli", "sandbox", "testdata"}, entry.Name()) {
			return fs.SkipDir
		}
		if strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go") && !strings.HasSuffix(path, ".pb.go") {
			messages = append(messages, messagesInFile(t, path)...)
		}
		return nil
	})
	require.NoError(t, err)
	return messages
}

var wordStart = regexp.MustCompile(`([a-z])([A-Z])`)

func messagesInFile(t *testing.T, path string) []serverMessage {
	t.Helper()
	positions := token.NewFileSet()
	file, err := parser.ParseFile(positions, path, nil, parser.SkipObjectResolution)
	require.NoError(t, err)
	var messages []serverMessage
	ast.PreorderStack(file, nil, func(node ast.Node, ancestors []ast.Node) bool {
		literal, ok := node.(*ast.BasicLit)
		if !ok || literal.Kind != token.STRING || !strings.Contains(literal.Value, " ") {
			return true
		}
		text, err := strconv.Unquote(literal.Value)
		require.NoError(t, err)
		message := serverMessage{position: positions.Position(literal.Pos()).String(), text: text}
		for _, ancestor := range ancestors {
			if call, ok := ancestor.(*ast.CallExpr); ok && len(call.Args) > 1 {
				if name, ok := call.Args[0].(*ast.SelectorExpr); ok {
					message.reason = strings.ToUpper(wordStart.ReplaceAllString(name.Sel.Name, "${1}_$2"))
				}
			}
		}
		messages = append(messages, message)
		return true
	})
	return messages
}

// If this test fails, reword the server's message to "call Heal" or "with Heal", or add the name to wordsInRelayedText.
func TestNoServerMessageShowsAnRPCOrAnOptionAtTheCommandLine(t *testing.T) {
	upgrade, _, err := newRoot().Find([]string{"upgrade"})
	require.NoError(t, err)
	// An RPC that is also an English word, such as Install, may start a sentence.
	apiWord := regexp.MustCompile(`[a-z,:;] (` + strings.Join(allRPCs(), "|") + `)\b|\boptions\.[a-z_]+`)
	checked := 0
	for _, message := range serverMessages(t) {
		if !apiWord.MatchString(message.text) {
			continue
		}
		checked++
		shown := newTranslator(upgrade).errorText(&kdumgrv1.OperationError{Reason: message.reason, Message: message.text})
		assert.NotRegexp(t, apiWord, shown, message.position)
	}
	require.Positive(t, checked, "the server's code was not found")
}
