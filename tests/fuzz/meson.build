names = ['config', 'csv', 'frames', 'link', 'tracker']
foreach name : names + (federated ? ['aggregator', 'handshake', 'proxy', 'secure', 'xgboost'] : [])
    executable('fuzz_' + name, name + '.c', link_args: '-fsanitize=fuzzer',
               dependencies: [internal_dep] + (name == 'csv' ? [csv_dep] : []))
endforeach
