project('tutti', 'c',
        version: '0.1.0',
        license: 'Apache-2.0',
        meson_version: '>= 1.0',
        default_options: ['c_std=c11', 'warning_level=3', 'optimization=2', 'debug=true'])

cc = meson.get_compiler('c')
add_project_arguments('-D_GNU_SOURCE', cc.get_supported_arguments(
    '-Wconversion', '-Wshadow', '-Wstrict-prototypes', '-Wmissing-prototypes', '-Wvla', '-Wundef',
    '-Wformat=2', '-Wwrite-strings', '-Wpointer-arith',
    '-Wno-format-truncation',  # messages are cut to fit on purpose
    '-Wno-format-nonliteral',  # clang warns in every function that wraps vsnprintf
    '-ffp-contract=off',       # a fused multiply-add would change the bits from machine to machine
), language: 'c')
if get_option('fuzzers')
    add_project_arguments('-fsanitize=fuzzer-no-link', language: 'c')
    add_project_link_arguments('-fsanitize=fuzzer-no-link', language: 'c')
endif

public_includes = include_directories('include')
includes = [public_includes, include_directories('src', '.')]
threads = dependency('threads')
libdl = cc.find_library('dl', required: false)  # part of libc since glibc 2.34
libm = cc.find_library('m', required: false)

sources = []
generated_headers = []
dependencies = [threads, libdl]
link_flags = ['-pthread'] + (libdl.found() ? ['-ldl'] : [])
subdir('src')
subdir('federated')

libtutti = static_library('tutti', sources, include_directories: includes,
                          dependencies: dependencies, pic: true, install: true)
tutti_dep = declare_dependency(link_with: libtutti, include_directories: public_includes,
                               dependencies: threads)
internal_dep = declare_dependency(link_with: libtutti, include_directories: includes,
                                  sources: generated_headers, dependencies: dependencies)
meson.override_dependency('tutti', tutti_dep)
install_headers('include/tutti.h')

# The library is static, so every user needs its libraries. gRPC's own list would add all of Abseil.
import('pkgconfig').generate(name: 'tutti',
                             description: 'Collective communication, in a cluster or a federation',
                             libraries: ['-L${libdir}', '-ltutti'] + link_flags)

cli = executable('tutti', cli_sources, dependencies: internal_dep, install: true)

subdir('src/jvm')
subdir('examples')
subdir('bench')
subdir('tests')
subdir('tests/device')
subdir('tests/jvm')
