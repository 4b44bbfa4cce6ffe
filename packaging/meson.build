# The forms in which other programs take tutti.
run_script = [find_program('python3'), '-B']

libtutti_public = libtutti
if get_option('shared')
    exports = custom_target(output: 'exports.map', capture: true, depend_files: 'declarations.py',
                            command: [run_script, files('exports.py'), public_header])
    # It is never unloaded: gRPC and fork keep pointers into it.
    libtutti_public = shared_library(
        'tutti', link_whole: libtutti, dependencies: dependencies, link_depends: exports,
        link_args: ['-Wl,--version-script=' + exports.full_path(), '-Wl,-z,nodelete'],
        version: meson.project_version(), install: true)
endif

tutti_dep = declare_dependency(link_with: libtutti_public, include_directories: public_includes,
                               dependencies: threads)
meson.override_dependency('tutti', tutti_dep)
meson.override_find_program('tutti', cli)

if meson.is_subproject()
    subdir_done()
endif

install_headers(public_header)

single_header = custom_target(
    output: 'tutti.h', depfile: 'tutti.h.d', depend_files: ['declarations.py', 'single.h.in'],
    command: [run_script, files('single_header.py'), '--output', '@OUTPUT@', '--depfile', '@DEPFILE@',
              '--socket', socket_sources, '--all', sources, generated_headers],
    install: true, install_dir: get_option('datadir') / 'tutti/single')

# Every user of the static library needs its libraries. gRPC's own list would add all of Abseil.
user_flags = get_option('shared') ? [] : link_flags
import('pkgconfig').generate(name: 'tutti',
                             description: 'Collective communication, in a cluster or a federation',
                             libraries: ['-L${libdir}', '-ltutti'] + user_flags,
                             libraries_private: get_option('shared') ? link_flags : [])

foreach name : ['tutti-config.cmake', 'tutti-config-version.cmake']
    configure_file(input: name + '.in', output: name, format: 'cmake@',
                   install_dir: get_option('libdir') / 'cmake/tutti', configuration: {
        'version': meson.project_version(),
        'libdir': get_option('prefix') / get_option('libdir'),
        'includedir': get_option('prefix') / get_option('includedir'),
        'kind': get_option('shared') ? 'SHARED' : 'STATIC',
        'file': import('fs').name(libtutti_public.full_path()),
        'link_flags': ';'.join(user_flags),
    })
endforeach

if federated
    install_data('../federated/rpc/tutti.proto', '../federated/xgboost/xgboost.proto',
                 install_dir: get_option('datadir') / 'tutti')
    configure_file(input: 'tutti.service.in', output: 'tutti.service',
                   configuration: {'bindir': get_option('prefix') / get_option('bindir')},
                   install_dir: 'lib/systemd/system')
endif
