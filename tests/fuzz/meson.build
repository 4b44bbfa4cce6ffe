names = ['config', 'csv', 'frames', 'link', 'tracker']
support = {'handshake': files('../support/pki.c', '../support/require.c')}
foreach name : names + (federated ? ['aggregator', 'handshake', 'proxy', 'secure', 'xgboost'] : [])
    executable('fuzz_' + name, name + '.c', support.get(name, []), link_args: '-fsanitize=fuzzer',
               include_directories: include_directories('..'),
               dependencies: [internal_dep] + (name == 'csv' ? [csv_dep] : []))
endforeach
