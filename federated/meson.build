wanted = get_option('federated')
grpc = dependency('grpc', required: wanted, include_type: 'system')
protobuf_c = dependency('libprotobuf-c', required: wanted)
openssl = dependency('openssl', version: '>= 3.0', required: wanted)
protoc = find_program('protoc-c', required: wanted)
federated = grpc.found() and protobuf_c.found() and openssl.found() and protoc.found()
if not federated
    subdir_done()
endif

add_project_arguments('-DTUTTI_WITH_FEDERATED', language: 'c')
messages = custom_target(input: 'rpc/tutti.proto', output: ['tutti.pb-c.c', 'tutti.pb-c.h'],
                         command: [protoc, '--proto_path', meson.current_source_dir() / 'rpc',
                                   '--c_out', '@OUTDIR@', 'tutti.proto'])
generated_headers += messages[1]

grpc_flags = ['-L' + grpc.get_variable('libdir'), '-lgrpc', '-lgpr']
dependencies += [
    declare_dependency(dependencies: grpc.partial_dependency(compile_args: true, includes: true),
                       link_args: grpc_flags),
    protobuf_c,
    openssl,
]
link_flags += grpc_flags + ['-lprotobuf-c', '-lssl', '-lcrypto']

sources += messages
sources += files(
    'client/check.c',
    'client/dialogue.c',
    'client/flight.c',
    'client/party.c',
    'client/passage.c',
    'client/probe.c',
    'client/proxy.c',
    'client/secrecy.c',
    'pki/certificate.c',
    'pki/consortium.c',
    'pki/folder.c',
    'pki/identity.c',
    'pki/issue.c',
    'rpc/carriage.c',
    'rpc/channels.c',
    'rpc/line.c',
    'rpc/message.c',
    'rpc/notes.c',
    'rpc/outbox.c',
    'rpc/route.c',
    'rpc/rpc.c',
    'rpc/stream.c',
    'secure/fixed.c',
    'secure/handshake.c',
    'secure/lanes.c',
    'secure/masks.c',
    'secure/pins.c',
    'secure/primitives.c',
    'secure/seals.c',
    'secure/veil.c',
    'server/admission.c',
    'server/aggregator.c',
    'server/agreement.c',
    'server/audit.c',
    'server/courier.c',
    'server/delegates.c',
    'server/exchange.c',
    'server/forum.c',
    'server/gate.c',
    'server/lobby.c',
    'server/metrics.c',
    'server/minutes.c',
    'server/office.c',
    'server/overview.c',
    'server/sessions.c',
    'xgboost/request.c',
    'xgboost/service.c',
    'xgboost/training.c',
)
foreach name : ['check', 'oversee', 'pki', 'throwaway']
    cli_sources += files('../src/cli/' + name + '.c')
endforeach
