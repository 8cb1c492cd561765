package server

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"regexp"
	"strings"
	"time"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connectproto"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/memory"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// The Connect library reads and decompresses a whole message before it returns. The code in this file stands between the library
// and the request's body, and lets it read only what has been reserved.

const (
	// bodyCopies is messageCopies, and two more for the library's buffer, which grows by doubling.
	bodyCopies = messageCopies + 2
	// anonymousBytes is how much is read before the caller must be known. The audit line of a refused call takes fields from it.
	anonymousBytes = 4 * kdu.KiB
	// envelopeBytes is the size of the prefix that each message of a stream has.
	envelopeBytes = 5
)

// jsonCodec writes fields by their names in the protos, as the command line and webhooks do, and reads both spellings. Unlike the
// library's default, it refuses unknown fields: a typo in validate_only must not turn a plan into a change.
var jsonCodec = &connectproto.JSONCodec{MarshalOptions: protojson.MarshalOptions{UseProtoNames: true}}

var errBodyTooLarge = kdu.Errorf(kdu.LimitExceeded,
	"the request is larger than the limit of %s for a message: refer to a large chart by its address, or send it with UploadChart",
	kdu.Bytes(kdumgrv1.MaxMessageSize))

var errNoConnectStream = kdu.Errorf(kdu.InvalidArgument,
	"the body is not a Connect stream: put a byte of flags and four bytes of length before each message. "+
		"A method that takes one request also accepts plain JSON, with the content type %s", jsonType)

func (c *httpCall) receive(ctx context.Context, reservation *memory.Reservation, request proto.Message, options receiveOptions) error {
	meter := &messageMeter{
		ctx: ctx, reservation: reservation, authenticate: options.authenticate,
		compressed: c.info.RequestEncoding != connect.CompressionNameIdentity,
	}
	if c.info.Spec.StreamType != connect.StreamTypeUnary {
		meter.framing = envelopeBytes
	}
	if err := c.body.startMessage(meter); err != nil {
		return err
	}
	err := c.stream.Receive(request)
	switch {
	case meter.err != nil:
		return meter.err
	case err == nil:
		reservation.Shrink(messageCopies * kdu.Bytes(c.info.ReceiveStats.Size))
		return nil
	case errors.Is(err, io.EOF):
		return io.EOF
	case connect.CodeOf(err) == connect.CodeResourceExhausted:
		return errBodyTooLarge
	}
	return c.invalidRequest(request, err)
}

// jsonProblem matches what protojson says of a place and a field. It leaves out the value that follows, which may be a secret.
var jsonProblem = regexp.MustCompile(`\((line \d+:\d+)\): ((?:unknown field|duplicate field|duplicate map key|error parsing) .*|` +
	`invalid value for \w+ (?:field \w+|key)|(?:invalid )?google\.protobuf\.\w+ value(?: out of range)?|unexpected token|invalid)`)

func (c *httpCall) invalidRequest(request proto.Message, err error) error {
	name := request.ProtoReflect().Descriptor().Name()
	switch {
	case connect.CodeOf(err) != connect.CodeInvalidArgument:
		return errNoConnectStream
	case c.info.Codec != connect.CodecNameJSON:
		return kdu.Errorf(kdu.InvalidArgument, "the body is not a valid %s: %v", name, errors.Unwrap(err))
	}
	match := jsonProblem.FindStringSubmatch(err.Error())
	if match == nil {
		return kdu.Errorf(kdu.InvalidArgument, "the body is not a complete JSON object: send a %s, or {} for an empty one", name)
	}
	problem := match[2]
	switch {
	case problem == "invalid":
		problem = "invalid JSON"
	case problem == "unexpected token":
		problem += ` (write a message such as chart in {}, a list such as values in [], and a duration as a string such as "90s")`
	case strings.Contains(problem, "google.protobuf.Duration"):
		problem += ` (write a duration in seconds, such as "90s")`
	}
	return kdu.Errorf(kdu.InvalidArgument, "the body is not a valid %s: %s, at %s. %s has the fields and their types",
		name, kdu.Shorten(problem, maxViolationBytes), match[1], openAPIPath)
}

// meteredBody is a request's body. Its reads count towards the message that is being received.
type meteredBody struct {
	io.ReadCloser
	control *http.ResponseController
	// length is the size of a body that has one message, or 0 if that is not known.
	length kdu.Bytes
	ended  bool
	meter  *messageMeter
}

// startMessage reserves all of a message's memory at once if its length is known, and gives the client receiveTimeout to send it.
func (b *meteredBody) startMessage(meter *messageMeter) error {
	b.meter = meter
	if err := meter.reserve(b.length); err != nil {
		return err
	}
	// After the body's end, a deadline would cancel the call.
	if !b.ended && b.ReadCloser != http.NoBody {
		_ = b.control.SetReadDeadline(time.Now().Add(receiveTimeout))
	}
	return nil
}

func (b *meteredBody) Read(buffer []byte) (int, error) {
	meter := b.meter
	if meter.err != nil {
		return 0, meter.err
	}
	// Beyond what is reserved, the body is read in small steps.
	step := max(meter.reserved-meter.read, anonymousBytes)
	n, err := b.ReadCloser.Read(buffer[:min(len(buffer), int(step))])
	// A message of a stream begins with a byte that is 1 if it is compressed, and otherwise 0. The library would take the text of
	// plain JSON for a huge length.
	isStartOfEnvelope := meter.framing > 0 && meter.read == 0 && n > 0
	lacksEnvelope := isStartOfEnvelope && buffer[0] > 1
	meter.read += kdu.Bytes(n)
	netErr, isNetErr := errors.AsType[net.Error](err)
	switch {
	case lacksEnvelope:
		meter.err = errNoConnectStream
	case isNetErr && netErr.Timeout():
		// Go has cancelled the call's context, so toStatus would only say that.
		meter.err = fitIntoTrailer(errSlowClient).Err()
	case err != nil && !errors.Is(err, io.EOF):
		meter.err = transportError(err)
	default:
		b.ended = err != nil
		meter.err = meter.reserve(meter.read)
	}
	if meter.err != nil {
		return 0, meter.err
	}
	return n, err
}

// messageMeter reserves the memory for one message.
type messageMeter struct {
	ctx          context.Context
	reservation  *memory.Reservation
	authenticate func() error
	compressed   bool
	// framing is how many bytes of the body do not belong to the message.
	framing kdu.Bytes

	read, reserved kdu.Bytes
	// err is why the body was not read further. The library would hide its reason.
	err error
}

// reserve makes the reservation large enough for a length of the body.
func (m *messageMeter) reserve(length kdu.Bytes) error {
	size := length - m.framing
	if size > kdumgrv1.MaxMessageSize {
		return errBodyTooLarge
	}
	if m.compressed {
		size = min(maxCompression*size, kdumgrv1.MaxMessageSize)
	}
	if size <= m.reserved {
		return nil
	}
	if m.reserved <= anonymousBytes && size > anonymousBytes {
		if err := m.authenticate(); err != nil {
			return err
		}
	}
	if err := m.reservation.Add(m.ctx, bodyCopies*(size-m.reserved)); err != nil {
		return err
	}
	m.reserved = size
	return nil
}
