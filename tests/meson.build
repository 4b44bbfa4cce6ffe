if get_option('fuzzers')
    subdir('fuzz')
endif

check = dependency('check', required: get_option('tests'))
if not check.found()
    subdir_done()
endif

sanitized = get_option('b_sanitize') != 'none'

# What support/faults.c can make fail.
wrapped = []
large = cc.get_define('__GLIBC__', prefix: '#include <stdio.h>') != '' ? '64' : ''
foreach name : [
    'malloc', 'calloc', 'realloc', 'aligned_alloc', 'strdup', 'strndup', 'free', 'socket',
    'socketpair', 'eventfd', 'epoll_create1', 'memfd_create', 'accept4', 'bind', 'listen',
    'connect', 'getsockname', 'getpeername', 'setsockopt', 'getsockopt', 'send', 'sendmsg', 'recv',
    'recvmsg', 'read', 'poll', 'epoll_ctl', 'epoll_wait', 'fchmod', 'getrandom', 'sched_getaffinity',
    'pthread_create',
    'open' + large, 'fallocate' + large, 'fstat' + large, 'fcntl' + large, 'mmap' + large,
]
    wrapped += '-Wl,--wrap=' + name
endforeach

# A timed suite holds the library to deadlines and mostly waits, so it runs only beside its kind.
# The long ones come first.
suites = {
    'chaos': 'timed', 'sweep': 'timed', 'failure': 'timed', 'joining': 'timed', 'networks': 'timed',
    'resources': 'timed', 'groups': 'timed', 'requests': 'timed',
    'conformance': 'busy', 'guest': 'busy', 'traffic': 'busy', 'api': 'busy',
    'config': 'busy', 'kernels': 'busy', 'shared_memory': 'busy',
}
test_sources = files('main.c', 'support/faults.c', 'support/hosts.c', 'support/job.c',
                     'support/pki.c', 'support/reference.c', 'support/require.c',
                     'support/steps.c', 'support/trial.c')
if federated
    suites += {'resume': 'timed', 'absence': 'timed', 'federation': 'busy', 'secrecy': 'busy'}
    test_sources += files('support/raw_party.c', 'support/relay.c')
endif
foreach name, _ : suites
    test_sources += files('test_' + name + '.c')
endforeach
test_tutti = executable('test_tutti', test_sources, link_args: wrapped,
                        dependencies: [internal_dep, check, libm])

foreach name, kind : suites
    # Sanitizers take memory and time of their own.
    if name != 'resources' or not sanitized
        runner = name == 'chaos' ? find_program('chaos.sh') : test_tutti
        # Chaos runs four jobs of its own, whose every process must answer within 700 ms.
        test(name, runner, args: name == 'chaos' ? test_tutti : name, suite: kind, timeout: 900,
             is_parallel: name != 'chaos')
    endif
endforeach

test('tracker_scale', tracker_scale, args: '10000', timeout: 120)

python = find_program('python3', required: get_option('tests'))
if not python.found()
    subdir_done()
endif

programs = ['cli', 'regression', 'fedavg']
with_tools = []
steered = [cli, logistic_regression] + templates
if federated
    programs += ['identity', 'operation', 'pki', 'xgboost']
    with_tools += 'dishonest'
    steered += executable('puppet', 'support/puppet.c', dependencies: tutti_dep)
endif
# Some of these link programs of their own, which a sanitized library does not allow. The rest would
# show a sanitizer nothing new.
if not sanitized
    programs += ['packaging', 'snippets', 'templates']
    with_tools += federated ? ['privacy'] : []
endif
foreach name : programs + with_tools
    script = files('test_' + name + '.py')
    test(name, name in with_tools ? find_program('with-tools.sh') : python, timeout: 300,
         args: ['-B', script, name == 'xgboost' and sanitized ? 'Mistakes' : []],
         suite: name in ['cli', 'identity', 'operation'] ? 'timed' : 'busy',
         env: {'TUTTI_BUILD': meson.project_build_root()}, depends: steered)
endforeach

subdir('embedding')
