package kafka

import (
	"crypto/tls"
	"math/rand/v2"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/crossmq/crossmq/bridge/hub"
)

const (
	maxAskedTopics = 2048 // in one Metadata request
	lookupByID     = 12   // the first version of Metadata that may name a topic by its id. Ours have none
	producersOnly  = "this is a crossmq listener, which serves producers only, without transactions"
)

// servedVersions lists the listener's requests. Those of consumers are there to be refused, and because librdkafka
// infers from them, as from the oldest version of Produce, which record formats and compressions a broker has.
func servedVersions(key kmsg.Key) (first, last int16, served bool) {
	switch key {
	case kmsg.Produce, kmsg.Metadata:
		return 0, 12, true // later versions of Produce name topics by id
	case kmsg.Fetch:
		return 0, 11, true
	case kmsg.ListOffsets:
		return 0, 5, true
	case kmsg.ApiVersions, kmsg.InitProducerID, kmsg.FindCoordinator:
		return 0, 4, true
	case kmsg.SASLAuthenticate:
		return 0, 2, true
	case kmsg.SASLHandshake:
		return 0, 1, true
	default:
		return 0, 0, false
	}
}

// blankRequest returns a request of a type that is served. kmsg's Key.Request would link every type that Kafka has,
// which is most of a megabyte of resident memory.
func blankRequest(key kmsg.Key) kmsg.Request {
	switch key {
	case kmsg.Produce:
		return kmsg.NewPtrProduceRequest()
	case kmsg.Metadata:
		return kmsg.NewPtrMetadataRequest()
	case kmsg.Fetch:
		return kmsg.NewPtrFetchRequest()
	case kmsg.ListOffsets:
		return kmsg.NewPtrListOffsetsRequest()
	case kmsg.InitProducerID:
		return kmsg.NewPtrInitProducerIDRequest()
	case kmsg.FindCoordinator:
		return kmsg.NewPtrFindCoordinatorRequest()
	case kmsg.SASLAuthenticate:
		return kmsg.NewPtrSASLAuthenticateRequest()
	case kmsg.SASLHandshake:
		return kmsg.NewPtrSASLHandshakeRequest()
	default:
		return kmsg.NewPtrApiVersionsRequest()
	}
}

// answer serves any request but Produce and those within a login.
func (s *session) answer(r request) (kmsg.Response, error) {
	if first, last, _ := servedVersions(kmsg.ApiVersions); kmsg.Key(r.Key()) == kmsg.ApiVersions && (r.GetVersion() < first || r.GetVersion() > last) {
		return offerVersions(0, kerr.UnsupportedVersion.Code), nil
	}
	if err := r.decode(); err != nil {
		return nil, err
	}
	switch request := r.Request.(type) {
	case *kmsg.ApiVersionsRequest:
		return offerVersions(request.Version, 0), nil
	case *kmsg.MetadataRequest:
		return s.metadata(request)
	case *kmsg.InitProducerIDRequest:
		if request.TransactionalID != nil {
			return &kmsg.InitProducerIDResponse{Version: request.Version, ErrorCode: kerr.TransactionalIDAuthorizationFailed.Code, ProducerID: -1, ProducerEpoch: -1}, nil
		}
		// A random id is not given again after a restart. It is no secret: each user has ids of their own.
		return &kmsg.InitProducerIDResponse{Version: request.Version, ProducerID: rand.Int64()}, nil
	case *kmsg.FindCoordinatorRequest:
		return refuseCoordinator(request), nil
	case *kmsg.FetchRequest:
		return refuseFetch(request), nil
	case *kmsg.ListOffsetsRequest:
		return refuseOffsets(request), nil
	case *kmsg.SASLHandshakeRequest: // we give a session no lifetime, so there is no logging in again
		return &kmsg.SASLHandshakeResponse{Version: request.Version, ErrorCode: kerr.IllegalSaslState.Code}, nil
	default:
		return &kmsg.SASLAuthenticateResponse{Version: r.GetVersion(), ErrorCode: kerr.IllegalSaslState.Code, ErrorMessage: new("no login is under way")}, nil
	}
}

func offerVersions(version, code int16) kmsg.Response {
	response := kmsg.NewPtrApiVersionsResponse()
	response.Version, response.ErrorCode = version, code
	for key := range kmsg.Key(kmsg.MaxKey) {
		if first, last, served := servedVersions(key); served {
			response.ApiKeys = append(response.ApiKeys, kmsg.ApiVersionsResponseApiKey{ApiKey: key.Int16(), MinVersion: first, MaxVersion: last})
		}
	}
	return response
}

// metadata describes the topics that are asked for by name. Routes have wildcards, so there is no list of all.
func (s *session) metadata(request *kmsg.MetadataRequest) (kmsg.Response, error) {
	if len(request.Topics) > maxAskedTopics {
		return nil, violation("Metadata asks for %d topics, and the limit is %d", len(request.Topics), maxAskedTopics)
	}
	response := kmsg.NewPtrMetadataResponse()
	response.Version, response.ClusterID, response.ControllerID = request.Version, new("crossmq"), 0
	host, port := s.advertised()
	response.Brokers = []kmsg.MetadataResponseBroker{{Host: host, Port: port}}
	partitions, us := make([]kmsg.MetadataResponseTopicPartition, s.partitions), []int32{0}
	for i := range partitions {
		partitions[i] = kmsg.MetadataResponseTopicPartition{Partition: int32(i), Replicas: us, ISR: us}
	}
	for _, asked := range request.Topics {
		t := kmsg.NewMetadataResponseTopic()
		t.Topic, t.TopicID = new(text(asked.Topic)), asked.TopicID
		switch {
		case asked.Topic != nil && asked.TopicID == [16]byte{}:
			t.ErrorCode = s.checkRoute(*t.Topic).code
		case request.Version < lookupByID:
			t.ErrorCode = kerr.InvalidRequest.Code
		default:
			t.Topic, t.ErrorCode = nil, kerr.UnknownTopicID.Code
		}
		if t.ErrorCode == 0 {
			t.Partitions = partitions
		}
		response.Topics = append(response.Topics, t)
	}
	return response, nil
}

func (s *session) advertised() (host string, port int32) {
	if s.host != "" {
		return s.host, s.port
	}
	host, port = splitAddress(s.conn.LocalAddr().String())
	if secured, ok := s.conn.Conn.(*tls.Conn); ok && secured.ConnectionState().ServerName != "" {
		host = secured.ConnectionState().ServerName // our certificate may lack the IP address
	}
	return host, port
}

func (s *session) checkRoute(topic string) verdict {
	if !legalTopic(topic) {
		return refuse(kerr.InvalidTopicException, "%v", checkTopic(topic))
	}
	switch route := s.conn.Route(topic); route.Status {
	case hub.Accepted:
		return verdict{}
	case hub.NoRoute:
		return refuse(kerr.UnknownTopicOrPartition, "%s", route.Fault.Text)
	default:
		return refuse(kerr.TopicAuthorizationFailed, "%s", route.Fault.Text)
	}
}

// refuseCoordinator gives the errors that clients report at once. They would wait out any other.
func refuseCoordinator(request *kmsg.FindCoordinatorRequest) kmsg.Response {
	code := kerr.GroupAuthorizationFailed.Code
	if request.CoordinatorType == transactionKey {
		code = kerr.TransactionalIDAuthorizationFailed.Code
	}
	response := &kmsg.FindCoordinatorResponse{Version: request.Version, ErrorCode: code, ErrorMessage: new(producersOnly), NodeID: -1, Port: -1}
	for _, key := range request.CoordinatorKeys {
		response.Coordinators = append(response.Coordinators, kmsg.FindCoordinatorResponseCoordinator{
			Key: key, ErrorCode: code, ErrorMessage: response.ErrorMessage, NodeID: -1, Port: -1,
		})
	}
	return response
}

func refuseFetch(request *kmsg.FetchRequest) kmsg.Response {
	response := &kmsg.FetchResponse{Version: request.Version}
	for _, asked := range request.Topics {
		t := kmsg.FetchResponseTopic{Topic: asked.Topic}
		for _, p := range asked.Partitions {
			refused := kmsg.NewFetchResponseTopicPartition()
			refused.Partition, refused.ErrorCode, refused.RecordBatches = p.Partition, kerr.TopicAuthorizationFailed.Code, []byte{}
			t.Partitions = append(t.Partitions, refused)
		}
		response.Topics = append(response.Topics, t)
	}
	return response
}

func refuseOffsets(request *kmsg.ListOffsetsRequest) kmsg.Response {
	response := &kmsg.ListOffsetsResponse{Version: request.Version}
	for _, asked := range request.Topics {
		t := kmsg.ListOffsetsResponseTopic{Topic: asked.Topic}
		for _, p := range asked.Partitions {
			refused := kmsg.NewListOffsetsResponseTopicPartition()
			refused.Partition, refused.ErrorCode = p.Partition, kerr.TopicAuthorizationFailed.Code
			t.Partitions = append(t.Partitions, refused)
		}
		response.Topics = append(response.Topics, t)
	}
	return response
}
